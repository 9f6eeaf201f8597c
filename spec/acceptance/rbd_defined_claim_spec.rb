# frozen_string_literal: true

RSpec.describe "tautline::rbd_volume's claim and Secret" do
  include_context 'with RBD volumes'
  include_context 'with ceph-csi'

  let(:shop) { create_namespace }

  before { install_ceph_csi }

  def create_namespace
    unique('ns').tap { |namespace| cluster.create('/api/v1/namespaces', metadata: { name: namespace }) }
  end

  def volume(title = name, **attributes)
    defaults = { monitors: source[:monitors], pool: 'kube', user: 'kube', key: Ceph.key_of('aes'), namespace: shop }
    manifest('tautline::rbd_volume' => { title => (@defaults ||= defaults).merge(attributes) })
  end

  def path(plural, namespace = shop)
    "/api/v1/namespaces/#{namespace}/#{plural}"
  end

  def claim(title = name, namespace = shop)
    cluster.get("#{path('persistentvolumeclaims', namespace)}/#{title}")
  end

  def contents(namespace = shop)
    %w[persistentvolumeclaims secrets].flat_map { |plural| cluster.get(path(plural, namespace))['items'] }
                                      .map { |object| object['metadata']['name'] }
  end

  def create_claim(title, metadata: {}, **spec)
    defaults = { accessModes: ['ReadWriteOnce'], storageClassName: '', resources: { requests: { storage: '1Mi' } } }
    cluster.create(path('persistentvolumeclaims'), metadata: metadata.merge(name: title), spec: defaults.merge(spec))
  end

  it 'asks for the capacity, which limits and quotas then see, and keeps its request while the volume grows' do
    limit = { type: 'PersistentVolumeClaim', min: { storage: '1Gi' }, max: { storage: '9Gi' } }
    cluster.create(path('limitranges'), metadata: { name: 'sizes' }, spec: { limits: [limit] })
    create_volume({ rbd: { monitors: source[:monitors], image: 'old', pool: 'kube' }, capacity: { storage: '3Gi' },
                    claimRef: { namespace: shop, name: 'old' } }, volume: "#{name}-old")
    site = lambda do |capacity|
      volume(capacity: capacity, wait: true, labels: { tier: 'gold' }, mount_options: ['noatime']) +
        volume("#{name}-plain") + volume("#{name}-old", image: 'old', claim: 'old', secret: false, user: nil, key: nil)
    end
    expect(puppet_apply(site['2Gi'] + volume("#{name}-huge", capacity: '1Ti'))).to exit_with(6, 'maximum storage')
    expect(claim.dig('status', 'phase')).to eq('Bound')
    expect(live).to include('spec' => include('mountOptions' => ['noatime']),
                            'metadata' => include('labels' => include('tier' => 'gold')))

    expect(puppet_apply(site['4Gi'])).to exit_with(2, 'capacity')
    requests = [name, "#{name}-plain", 'old'].map { |it| claim(it).dig('spec', 'resources', 'requests', 'storage') }
    expect(requests).to eq(%w[2Gi 1Gi 3Gi])
  end

  it 'takes a waiting claim as it is, and fails one that could never have the volume' do
    create_claim(name, metadata: { labels: { team: 'a' } }, selector: { matchLabels: { no: 'match' } })
    unfit = { large: { resources: { requests: { storage: '5Gi' } } }, block: { volumeMode: 'Block' },
              taken: { volumeName: 'another' } }.each { |title, spec| create_claim(title, **spec) }
    before = claim['spec']
    run = puppet_apply(volume(wait: true) + unfit.keys.map { |title| volume("#{name}-#{title}", claim: title) }.join)
    expect(run).to exit_with(6, 'it asks for 5Gi', 'its volume mode is Block', "the claim of volume 'another'")
    expect(claim).to include('spec' => before.merge('volumeName' => name), 'status' => include('phase' => 'Bound'),
                             'metadata' => include('labels' => { 'team' => 'a' }))
  end

  it 'is made again after its deletion only with rebind' do
    puppet_apply(volume(wait: true))
    cluster.delete("#{path('persistentvolumeclaims')}/#{name}")
    Lab.await('the release') { live.dig('status', 'phase') == 'Released' }
    expect(puppet_apply(volume)).to exit_with(4, 'rebind => true')
    expect(claim).to be_nil
    expect(puppet_apply(volume(rebind: true, wait: true))).to exit_with(2)
  end

  it 'makes neither for a volume that fails, nor a volume whose Secret has no namespace to go to' do
    run = puppet_apply(volume(capacity: '10GB') + volume("#{name}-shared", access_modes: ['ReadWriteMany']) +
                       volume("#{name}-homeless", secret_namespace: 'missing') + volume('Not_A_Name'))
    expect(run).to exit_with(4, '10GB', 'ReadWriteMany', '"missing" not found', 'Not_A_Name')
    expect([contents, live, live("#{name}-shared"), live("#{name}-homeless")]).to eq([[], nil, nil, nil])
  end

  it 'takes the target from the title, and hands all three to a new owner' do
    write_targets(prod: { kubernetes: { kubeconfig: cluster.file('kubeconfig') } })
    expect(puppet_apply(volume("prod//#{name}"))).to exit_with(2)
    expect(contents).to eq([name, "#{name}-ceph"])
    expect(puppet_apply(volume(target: 'prod', owner: 'a'))).to exit_with(2)
    created = [live, claim, cluster.get("#{path('secrets')}/#{name}-ceph")]
    expect(created.map { |it| it.dig('metadata', 'annotations', 'tautline/created') }).to all(end_with(', owned'))
  end

  describe 'when the volume moves' do
    let(:elsewhere) { create_namespace }

    it 'takes a shared key out of the namespace, also after a run that was cut short' do
      site = ->(**more) { [name, "#{name}-2"].map { |title| volume(title, secret: 'ceph', wait: true, **more) }.join }
      puppet_apply(site.call)
      expect(puppet_apply(site[secret_namespace: elsewhere])).to exit_with(4, "can't change secret_ref")
      expect(contents(elsewhere)).to be_empty

      moved = site[secret_namespace: elsewhere, replace: true, wait: false]
      proxy_cluster { |request| [400, {}, 'no'] if request.verb == 'DELETE' && request.path.include?('/secrets/') }
      expect(puppet_apply(moved)).to exit_with(6)
      write_targets({})
      expect(puppet_apply(moved)).to exit_with(2, "former Secret #{shop}/ceph")
      expect([contents, contents(elsewhere)]).to eq([[name, "#{name}-2"], ['ceph']])
      expect(live.dig('spec', 'csi', 'nodeStageSecretRef')).to eq('namespace' => elsewhere, 'name' => 'ceph')
      expect(puppet_apply(moved)).to be_quiet
    end

    it 'goes to another namespace in one run, with rebind and only once nothing stands in the way' do
      puppet_apply(volume(wait: true))
      template = { metadata: { labels: { app: 'a' } },
                   spec: { containers: [{ name: 'a', image: 'a' }],
                           volumes: [{ name: 'data', persistentVolumeClaim: { claimName: name } }] } }
      deployments = "/apis/apps/v1/namespaces/#{shop}/deployments"
      cluster.create(deployments, metadata: { name: 'app' },
                                  spec: { replicas: 0, selector: { matchLabels: { app: 'a' } }, template: template })
      limit = { type: 'PersistentVolumeClaim', max: { storage: '1Mi' } }
      cluster.create(path('limitranges', elsewhere), metadata: { name: 'small' }, spec: { limits: [limit] })
      refused = cluster.writes do
        expect(puppet_apply(volume(namespace: elsewhere)))
          .to exit_with(4, "holds the data of claim #{shop}/#{name}", "is used by the deployment #{shop}/app",
                        "can't be made", 'maximum storage', 'set rebind => true')
      end
      expect(refused).to be_empty

      cluster.delete("#{deployments}/app")
      cluster.delete("#{path('limitranges', elsewhere)}/small")
      moved = volume(namespace: elsewhere, rebind: true, wait: true)
      expect(puppet_apply(moved, '--noop')).to exit_with(0, "delete the former Secret #{shop}/#{name}-ceph")
      expect(puppet_apply(moved)).to exit_with(2, "from claim #{shop}/#{name} to claim #{elsewhere}/#{name}")
      expect([contents, contents(elsewhere)]).to eq([[], [name, "#{name}-ceph"]])
      expect(live['spec']).to include('claimRef' => include('uid' => claim(name, elsewhere).dig('metadata', 'uid')),
                                      'csi' => include('volumeHandle' => name))
      expect(puppet_apply(moved)).to be_quiet
    end

    it 'plans for the new claim, deletes what it made, and names what has to stay' do
      theirs = "#{name}-theirs"
      create_claim(theirs)
      site = ->(**more) { [name, theirs].map { |title| volume(title, wait: true, **more) }.join }
      puppet_apply(site.call)
      cluster.patch("#{path('secrets')}/#{theirs}-ceph", stringData: { note: 'precious' })

      moved = site[namespace: elsewhere, replace: true, force: true]
      plan = puppet_apply(moved, '--noop')
      expect(plan).to exit_with(0, "reserved for claim #{elsewhere}/#{name}",
                                "delete the former Secret #{shop}/#{name}")
      expect(plan.output).not_to match(%r{(to|until) claim #{shop}/})
      expect(puppet_apply(moved)).to exit_with(2, "leaves PersistentVolumeClaim #{shop}/#{theirs} behind",
                                               "leaves Secret #{shop}/#{theirs}-ceph behind with its key")
      expect(contents).to eq([theirs, "#{theirs}-ceph"])
      expect(claim(name, elsewhere).dig('status', 'phase')).to eq('Bound')
      expect(live.dig('spec', 'csi', 'volumeHandle')).to eq(name)
      expect(puppet_apply(moved)).to be_quiet
    end
  end
end
