# frozen_string_literal: true

RSpec.describe 'the example control repository' do
  include_context 'with RBD volumes'
  include_context 'with Ceph'

  let(:repository) { File.join(home, 'code/environments/production') }
  let(:shop) { unique('shop') }
  let(:objects) { "/api/v1/namespaces/#{shop}" }
  let(:key) { Ceph.new_key }

  # The copy has a namespace of its own, and what differs in this lab is in a layer of Hiera above it.
  before do
    FileUtils.mkdir_p(File.dirname(repository))
    FileUtils.cp_r(File.join(Lab::ROOT, 'examples/control-repo'), repository)
    edit('data/nodes/storage.example.com.yaml') { |text| text.sub('  shop:', "  #{shop}:") }
    edit('site-modules/profile/manifests/shop.pp') { |text| text.gsub("'shop'", "'#{shop}'") }
    servers = { kubernetes: { kubeconfig: cluster.file('kubeconfig') }, ceph: { conf: ceph.file('ceph.conf') } }
    write_file('data/lab.yaml', JSON.generate('tautline::manage_install' => false, 'profile::storage::key' => key,
                                              'tautline::targets' => { default: servers },
                                              'profile::storage::pool' => pool))
    write_file('hiera.yaml', JSON.generate(version: 5, hierarchy: [{ name: 'lab', path: 'lab.yaml' }]))
  end

  def edit(name)
    path = File.join(repository, name)
    File.write(path, yield(File.read(path)))
  end

  # Each node has a confdir, and so a tautline.yaml, of its own.
  def run_node(role)
    confdir = File.join(home, role)
    write_file("#{role}/puppet.conf", File.read("#{home}/puppet.conf").sub('= lab', "= #{role}.example.com"))
    write_file("var/facts/#{role}.example.com.yaml",
               "#{File.read("#{home}/var/facts/lab.yaml")}  clientcert: #{role}.example.com\n")
    puppet('apply', '--confdir', confdir, '--hiera_config', "#{home}/hiera.yaml", '--detailed-exitcodes',
           "#{repository}/manifests", env: { 'KUBECONFIG' => nil, 'CEPH_CONF' => nil, 'TAUTLINE_CONFDIR' => nil })
  end

  it 'lets two owners share a namespace, and each remove only its own' do
    expect(tautline('validate', "#{repository}/data", "#{repository}/site-modules/profile/files")).to exit_with(0)
    expect(%w[storage shop].map { |role| run_node(role) }).to all(exit_with(2))
    expect(%w[storage shop].map { |role| run_node(role).status }).to eq([0, 0])
    expect(cluster.get(objects).dig('metadata', 'labels'))
      .to include('example.com/storage', 'example.com/on-call', 'tautline/owner.storage', 'tautline/owner.shop')
    expect(cluster.get("#{objects}/services/web")).not_to be_nil

    edit('site-modules/profile/files/shop.yaml') { |text| text.split("---\n").first }
    edit('data/nodes/storage.example.com.yaml') { |text| text.sub('capacity: 1Gi', 'ensure: absent') }
    expect(%w[shop storage].map { |role| run_node(role) }).to all(exit_with(2))
    expect(cluster.get("#{objects}/services/web")).to be_nil
    expect(cluster.get("#{objects}/persistentvolumeclaims")['items'].map { |it| it.dig('metadata', 'name') })
      .to eq(['uploads'])
    expect([ceph.query('ls', pool), trash.map { |entry| entry['name'] }])
      .to eq([["#{shop}-uploads"], ["#{shop}-invoices"]])
    expect(puppet_records).not_to include(key)
  end
end
