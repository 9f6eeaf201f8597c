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

  context 'with a file for the metrics of a check' do
    let(:params) do
      guide = Page.new('docs/monitoring.md', '/var/lib/prometheus/node-exporter/tautline.prom' => '/metrics/new.prom')
      YAML.safe_load(guide.block('yaml')).transform_keys { |key| key.delete_prefix('tautline::') }
          .merge('check_files' => ['/srv/a "b" \\ 5% $c'], 'install_from' => 'module')
    end
    let(:facts) { super().merge(tautline_check_textfile: '/metrics/old.prom') }

    it 'runs a timer, keeps odd names whole, and removes the former file' do
      command = '"/usr/local/bin/tautline" "check" "--output=table" "--confdir=/agent" "--textfile=/metrics/new.prom"'
      expect(catalogue.resource('File', '/etc/systemd/system/tautline-check.service')[:content].lines(chomp: true))
        .to include(%(ExecStart=#{command} "/srv/a \\"b\\" \\\\ 5%% $$c"), 'X-Textfile=/metrics/new.prom')
      is_expected.to compile
      is_expected.to contain_service('tautline-check.timer').with(ensure: 'running', enable: true)
      is_expected.to contain_file('/metrics/old.prom').with_ensure('absent')
    end
  end

  context 'when that file is no longer named' do
    let(:facts) { super().merge(tautline_check_textfile: '/metrics/old.prom') }

    it 'stops the timer, and removes the file before the unit that records it' do
      is_expected.to compile
      is_expected.to contain_exec('tautline: stop the check').that_comes_before('File[/metrics/old.prom]')
      is_expected.to contain_file('/metrics/old.prom')
        .that_comes_before('File[/etc/systemd/system/tautline-check.service]')
      expect(catalogue.resources.select { |it| it.type == 'File' }.map { |it| it[:ensure] }).to eq(['absent'] * 4)
    end
  end

  context 'with targets and resources, but no installation' do
    let(:params) do
      { manage_install: false,
        targets: { 'prod' => { 'nomad' => { 'token' => sensitive("a\"\nb"), 'region' => :undef } } },
        resources: { 'kubernetes_rbd_volume_source' => { 'db' => { 'image' => 'db' }, 'bare' => :undef } } }
    end

    it { is_expected.to have_package_resource_count(0) }
    it { is_expected.to contain_kubernetes_rbd_volume_source('db').with_image('db') }
    it { is_expected.to contain_kubernetes_rbd_volume_source('bare') }

    it "writes a file in the agent's confdir that only root can read" do
      is_expected.to contain_file('/agent/tautline.yaml').with(owner: 'root', mode: '0600', show_diff: false)
      file = catalogue.resource('File', '/agent/tautline.yaml')
      expect(file.sensitive_parameters).to eq([:content])
      # A blank stays, for the executable to refuse.
      nomad = { 'token' => "a\"\nb", 'region' => nil }
      expect(YAML.safe_load(file[:content])).to eq('targets' => { 'prod' => { 'nomad' => nomad } })
    end
  end
end
