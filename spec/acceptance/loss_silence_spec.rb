# frozen_string_literal: true

RSpec.describe 'what a run leaves unsaid', :aggregate_failures do
  include_context 'with things to lose'

  it "is no order to prune when a bundle's name is used for another namespace" do
    chart = [document('StatefulSet', 'db', api: 'apps/v1', spec: workload), secret('db')]
    staging = new_namespace
    expect(roll_out(chart)).to exit_with(2)
    expect_kept(path(:statefulsets, 'db'), path(:secrets, 'db')) do
      again = tautline('apply', '-', '--bundle', bundle, '--prune', '-n', staging, '--detailed-exitcodes',
                       stdin: yaml(chart))
      expect([again, delete_bundle('-n', staging)]).to all(exit_with(4, /\bname\b/))
    end
    expect([dropped('db'), cluster.get("/api/v1/namespaces/#{staging}/secrets/db")]).to all(be_nil)
    expect_quiet { roll_out(chart) }
  end

  describe 'about a member that moves' do
    let(:source) { write_file('gains.yaml', yaml(config('other'))) }
    let(:loser) { declare_bundle(content: yaml(config('anchor')), tag: 'loser') }
    let(:file) { manifest(file: { source => { content: yaml(config('other'), config('moved')) } }) }
    let(:gainer) { declare_bundle("#{bundle}-2", source: source) }

    before { expect(roll_out([config('anchor'), config('moved')])).to exit_with(2) }

    def expect_move(&block)
      expect_kept(path(:configmaps, 'moved'), &block)
    end

    it 'prunes nothing that a plain resource has declared before' do
      expect_move do
        expect([declare_plainly([config('moved')]), roll_out([config('anchor')])]).to all(succeed)
        expect_quiet { declare_plainly([config('moved')]) }
      end
    end

    it 'prunes nothing while tags keep a source from being written' do
      expect_move { expect(puppet_apply(loser + file + gainer, '--tags', 'loser')).to succeed }
    end

    it 'prunes nothing while a later class has yet to write a source' do
      site = "class loses { #{loser} } class gains { #{file}#{gainer} }
              include loses, gains Class['loses'] -> Class['gains']"
      expect_move { expect(puppet_apply(site)).to exit_with(2) }
    end

    it 'prunes nothing while a name is still Deferred' do
      site = "#{loser} -> kubernetes_config_map { 'later':
                name => Deferred('downcase', ['MOVED']), namespace => '#{namespace}', data => { key => 'value' } }"
      expect_move { expect(puppet_apply(site, '--no-preprocess_deferred')).to succeed }
    end
  end

  describe 'about a Secret' do
    let(:whole) { [config('anchor'), secret('db')] }

    it 'only marks it when the input is cut short, until it is declared again or a week has passed' do
      expect(roll_out(whole)).to exit_with(2)
      expect_kept(path(:secrets, 'db')) do
        expect(roll_out(whole.first(1))).to exit_with(2)
        expect(Time.iso8601(dropped('db') || Time.at(0).iso8601)).to be_within(600).of(Time.now)
        expect_quiet { roll_out(whole.first(1)) }
        expect(roll_out(whole)).to exit_with(2)
        expect(dropped('db')).to be_nil
        expect(roll_out(whole.first(1))).to exit_with(2)
      end
      backdate('db', days: 6)
      expect_quiet { roll_out(whole.first(1)) }
      backdate('db', days: 8)
      expect(roll_out(whole.first(1))).to exit_with(2)
      expect(names(:secrets)).to be_empty
    end

    it 'has its namespace wait too, while the rest is pruned' do
      own = unique('vendor')
      expect(roll_out([config('anchor'), config('old'), document('Namespace', own), secret('db', namespace: own)]))
        .to exit_with(2)
      expect_kept("/api/v1/namespaces/#{own}", "/api/v1/namespaces/#{own}/secrets/db") do
        expect(roll_out([config('anchor')])).to exit_with(2)
      end
      expect(names(:configmaps)).to eq(['anchor'])
    end

    it 'reads a linked folder like any other' do
      write_file('app/anchor.yaml', yaml(config('anchor')))
      write_file('private/db.yaml', yaml(secret('db')))
      File.symlink("#{home}/private", "#{home}/app/private")
      expect(roll_out(whole)).to exit_with(2)
      expect_kept(path(:secrets, 'db')) do
        expect_quiet { tautline('apply', 'app', '--bundle', bundle, '--prune', '-n', namespace) }
      end
    end

    it "doesn't let a node with an older catalog purge it" do
      expect(declare_plainly([secret('db')], '--owner', owner)).to exit_with(2)
      expect_kept(path(:secrets, 'db')) do
        expect(purge('kubernetes_secret')).to exit_with(2)
        expect(dropped('db')).not_to be_nil
        expect(declare_plainly([secret('db')], '--owner', owner)).to exit_with(2)
      end
      expect(dropped('db')).to be_nil
    end
  end

  describe 'under noop' do
    def expect_pruning(site, preview)
      expect(cluster.writes { expect(puppet_apply(site, '--noop')).to exit_with(0, preview) }).to be_empty
      expect(puppet_apply(site)).to exit_with(2)
      expect(names(:configmaps)).to eq(['anchor'])
    end

    it "is said to be unknown, while a File has yet to write a bundle's source" do
      expect(roll_out([config('anchor'), config('old')])).to exit_with(2)
      source = write_file('app.yaml', yaml(config('anchor'), config('old')))
      site = manifest(file: { source => { content: yaml(config('anchor')) } }) + declare_bundle(source: source)
      expect_pruning(site, "can't plan")
    end

    it 'is said all the same, while a File has yet to write the settings' do
      expect(roll_out([config('anchor'), config('old')], '--owner', owner)).to exit_with(2)
      settings = manifest(file: { "#{home}/tautline.yaml" => { content: "owner: #{owner}\n" } })
      expect_pruning("#{settings} -> #{declare_bundle(content: yaml(config('anchor')))}", '/old]: would be removed')
    end
  end

  it "doesn't remove a whole bundle when a file is named too" do
    expect(roll_out([config('one'), config('two')])).to exit_with(2)
    one = write_file('one.yaml', yaml(config('one')))
    expect(cluster.writes { expect(delete_bundle(one, '-n', namespace)).to exit_with(1, 'not both') }).to be_empty
  end

  it "doesn't let Puppet write to whichever of a kubeconfig's clusters is current" do
    expect(roll_out([config('old'), secret('db')])).to exit_with(2)
    kubeconfig = YAML.safe_load(File.read(environment.delete('KUBECONFIG')))
    kubeconfig['clusters'] << { name: 'meant', cluster: { server: "https://#{Lab.dead_address}" } }
    kubeconfig['contexts'] << { name: 'meant', context: { cluster: 'meant', user: 'admin' } }
    write_file('.kube/config', JSON.generate(kubeconfig), mode: 0o600)
    site = declare_bundle(content: yaml(document('Secret', 'db', stringData: { password: 'another' })))

    expect_kept(path(:configmaps, 'old'), path(:secrets, 'db')) do
      expect(puppet_apply(site)).to exit_with(4, 'context')
    end
    expect(declare_plainly([config('from-the-shell')])).to exit_with(2)
    write_targets(default: { kubernetes: { context: 'lab' } })
    expect(puppet_apply(site)).to exit_with(2)
    expect(names(:configmaps)).to eq(['from-the-shell'])
  end
end
