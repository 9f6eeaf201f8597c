# frozen_string_literal: true

RSpec.shared_context 'with bundles' do
  include_context 'with Kubernetes objects'

  let(:bundle) { unique('bundle') }

  def document(kind, object, api: 'v1', **fields)
    { apiVersion: api, kind: kind, **fields, metadata: { name: object, **fields.fetch(:metadata, {}) } }
  end

  def config(object, data = { key: 'value' })
    document('ConfigMap', object, data: data)
  end

  def definition(**options)
    document('CustomResourceDefinition', "widgets.#{group}", api: 'apiextensions.k8s.io/v1',
                                                             spec: definition_spec(**options))
  end

  def yaml(*documents)
    documents.flatten.map { |each| JSON.parse(JSON.generate(each)).to_yaml }.join
  end

  # Pipes documents into `tautline apply --bundle --prune`, in the example's namespace.
  def roll_out(documents, *arguments, as: bundle, **options)
    tautline('apply', '-', '--bundle', as, '--prune', '--namespace', namespace, '--detailed-exitcodes', *arguments,
             stdin: yaml(documents), **options)
  end

  def delete_bundle(*arguments)
    tautline('delete', '--bundle', bundle, '--detailed-exitcodes', *arguments)
  end

  # Expects noop to plan what the run then does, and a second run to write nothing.
  def expect_rollout(documents, *arguments, **options)
    preview = nil
    expect(cluster.writes { preview = roll_out(documents, '--noop', *arguments, **options) }).to be_empty
    run = roll_out(documents, *arguments, **options)
    expect([preview, run]).to all(exit_with(2))
    expect(outcomes(preview)).to eq(outcomes(run))
    expect_quiet { roll_out(documents, *arguments, **options) }
    run
  end

  def outcomes(run)
    run.json.to_h { |report| report.values_at('title', 'outcome') }
  end

  def names(plural)
    cluster.get(path(plural, nil))['items'].map { |item| item['metadata']['name'] }
  end

  def records
    selector = 'labelSelector=applyset.kubernetes.io/id'
    cluster.get("/api/v1/namespaces/kube-system/configmaps?#{selector}")['items']
           .select { |item| item['data']['name'] == bundle }
  end

  def declare_bundle(title = bundle, **attributes)
    manifest(tautline_bundle: { title => { namespace: namespace, prune: true, **attributes } })
  end
end
