# frozen_string_literal: true

Catalogs.prepare

RSpec.describe 'tautline', type: :class do
  let(:facts) { { tautline_confdir: '/agent' } }

  it 'installs the package, and writes no file of targets' do
    is_expected.to contain_package('tautline').with_ensure('installed')
    is_expected.to have_file_resource_count(0)
  end

  context 'when told to install from the module' do
    let(:params) { { install_from: 'module' } }

    it do
      is_expected.to contain_file('/usr/local/bin/tautline')
        .with(source: 'puppet:///modules/tautline/tautline', mode: '0755')
    end
  end

  context 'with targets and resources, but no installation' do
    let(:params) do
      { manage_install: false, targets: { 'prod' => { 'nomad' => { 'token' => sensitive("a\"\nb") } } },
        resources: { 'kubernetes_rbd_volume_source' => { 'db' => { 'image' => 'db' }, 'bare' => :undef } } }
    end

    it { is_expected.to have_package_resource_count(0) }
    it { is_expected.to contain_kubernetes_rbd_volume_source('db').with_image('db') }
    it { is_expected.to contain_kubernetes_rbd_volume_source('bare') }

    it "writes a file in the agent's confdir that only root can read" do
      is_expected.to contain_file('/agent/tautline.yaml').with(owner: 'root', mode: '0600', show_diff: false)
      file = catalogue.resource('File', '/agent/tautline.yaml')
      expect(file.sensitive_parameters).to eq([:content])
      expect(YAML.safe_load(file[:content])).to eq('targets' => { 'prod' => { 'nomad' => { 'token' => "a\"\nb" } } })
    end
  end
end
