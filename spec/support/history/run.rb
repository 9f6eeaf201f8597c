# frozen_string_literal: true

class History
  # One run of a catalog: what it asks for, and afterwards what it reported.
  Run = Struct.new(:catalog, :declared, :bundles, :removed_bundles, :prune, :purge, :served, :reports, :killed,
                   keyword_init: true) do
    # As `{type => {title => attributes}}`. The timeout is short, as a finalizer may hold a deletion.
    def resources
      plain = members(nil).map { |thing, keys| [thing.type, thing.title, thing.attributes(keys)] }
      all = plain + bundles.map { |bundle| ['tautline_bundle', bundle, bundle_attributes(bundle)] }
      all.group_by(&:first).transform_values do |named|
        named.to_h { |_, title, attributes| [title, attributes.merge('timeout' => 1)] }
      end
    end

    # The things whose resource or bundle went through.
    def completed
      declared.keys.select do |thing|
        bundle = declared[thing].bundle
        bundle ? succeeded?('tautline_bundle', bundle) : succeeded?(thing.type, thing.title)
      end
    end

    def succeeded?(type, title)
      report = reports.find { |each| each.values_at('type', 'title', 'bundle') == [type, title, nil] }
      report && !report['error'] && report['outcome'] != 'skipped'
    end

    def to_s
      options = [served ? 'serve' : 'apply', ('prune' if prune), *purge.map { |type| "purge #{type}" }, killed].compact
      places = [nil, *bundles].map { |bundle| describe(bundle) }
      ["#{catalog} (#{options.join(', ')}): #{places.join('; ')}", *events].join("\n      ")
    end

    private

    def members(bundle)
      declared.select { |_, declaration| declaration.bundle == bundle }.transform_values(&:keys)
    end

    def bundle_attributes(bundle)
      return { 'ensure' => 'absent' } if removed_bundles.include?(bundle)

      documents = members(bundle).merge(catalog.anchor(bundle) => %w[key]).map { |thing, keys| thing.document(keys) }
      { 'content' => documents.map(&:to_json).join("\n---\n"), 'prune' => prune }
    end

    def describe(bundle)
      listed = members(bundle).map { |thing, keys| "#{thing}{#{keys.join(',')}}" }.join(' ')
      return "plain [#{listed}]" unless bundle

      removed_bundles.include?(bundle) ? "bundle #{bundle} absent" : "bundle #{bundle} [#{listed}]"
    end

    def events
      reports.reject { |report| report['outcome'] == 'unchanged' }.map do |report|
        [*report.values_at('title', 'outcome'), report.dig('error', 'message')].compact.join(': ')
      end
    end
  end
end
