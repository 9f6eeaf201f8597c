# frozen_string_literal: true

require 'set'

module PuppetX
  module Tautline
    # Which of some File resources are not yet as the catalog declares them, or may not be.
    class Unwritten
      # @param files [Array<Puppet::Type>]
      # @param progress [Progress]
      def initialize(files, progress)
        @progress = progress
        @refs = Set.new
        # By the reference of a resource, the file to judge again once Puppet has evaluated that.
        @awaited = {}
        files.uniq.each { |file| judge(file) }
      end

      # @param recent [Array<Puppet::Resource::Status>] all since the last call
      # @return [Array<String>] the references of the files
      def refs(recent)
        recent.map { |status| @awaited.delete(status.resource) }.compact.uniq.each { |file| judge(file) }
        @refs.to_a
      end

      # @param file [Puppet::Type]
      # @return [String, nil] what the file would hold by now, were it not for `--noop`
      def content(file)
        return unless @refs.include?(file.ref) && evaluated?(@progress.status(file))
        return if file.parameter(:noop) || !file.should_be_file? || (!file.replace? && file.exist?)

        text = file.parameter(:content)&.actual_content
        Values.text(text) if text.is_a?(String)
      end

      private

      def judge(file)
        status = @progress.status(file)
        @awaited[file.ref] = file unless status
        written = status.nil? || status.skipped ? in_sync_on_disk?(file) : synced?(status) && tree_synced?(file)
        written ? @refs.delete(file.ref) : @refs.add(file.ref)
      end

      def evaluated?(status)
        status && !status.skipped && !status.failed
      end

      def synced?(status)
        evaluated?(status) && status.events.none? { |event| event.status == 'noop' }
      end

      # A recursive File generates one for each entry, and a whit that follows them all. If generating
      # fails, Puppet logs that and calls the File a success.
      def tree_synced?(file)
        return true unless file.recurse?

        graph = file.catalog.relationship_graph
        last = graph.direct_dependents_of(file).find { |it| it.type == :whit && it.name == "completed_#{file.title}" }
        return !@progress.error_from?(file) unless last

        entries = graph.direct_dependencies_of(last)
        entries.each { |entry| @awaited[entry.ref] = file unless @progress.status(entry) }
        entries.all? { |entry| synced?(@progress.status(entry)) }
      end

      # Compares as Puppet would. Otherwise a file that the manifest orders last would count in every run.
      def in_sync_on_disk?(file)
        return false if file.recurse? || file.parameters.each_value.any? { |it| Values.deferred?(it.value) }

        copy = copy_of(file)
        current = copy.retrieve_resource.to_hash
        asked = copy.present?(current) ? copy.properties : [copy.property(:ensure)].compact
        asked.all? { |property| property.should.nil? || property.safe_insync?(current[property.name]) }
      rescue StandardError => e
        file.debug("Tautline can't tell whether this is in sync: #{e.class}")
        false
      end

      # A File caches what it reads, and would act on that in its own turn. Comparing may also log a diff.
      def copy_of(file)
        declared = file.original_parameters.reject { |name, _| Puppet::Type.metaparam?(name) }
        declared = declared.to_h { |name, value| [name, Values.deferred?(value) ? resolved(file, name) : value] }
        file.class.new(declared.merge(title: file.title, path: file[:path], catalog: file.catalog, show_diff: false,
                                      backup: false))
      end

      # Puppet resolves the Deferred values even of a resource that it skips.
      def resolved(file, name)
        name == :content ? file.parameter(name).actual_content : file[name]
      end
    end
  end
end
