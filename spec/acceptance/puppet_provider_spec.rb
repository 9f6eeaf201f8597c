# frozen_string_literal: true

RSpec.describe 'the provider outside any catalog' do
  include_context 'with Kubernetes objects'

  # Runs Ruby that has `provider`, `context` and `title`.
  def call_provider(code)
    run_command('ruby', '-I', File.join(Lab::ROOT, 'lib'), '-e', <<~RUBY)
      require 'puppet'
      Puppet.initialize_settings(['--confdir', '#{home}', '--color=false'])
      Puppet::Util::Log.newdestination(:console)
      type = Puppet::Type.type(:kubernetes_config_map)
      provider, context, title = type.my_provider, type.context, '#{title}'
      #{code}
      exit(context.failed? ? 1 : 0)
    RUBY
  end

  it 'creates, and then accepts what it gets, changed or not' do
    result = call_provider(<<~RUBY)
      secret = Puppet::Pops::Types::PSensitiveType::Sensitive.new('marker')
      is = provider.get(context, [title]).first
      provider.set(context, title => { is: is, should: { name: title, ensure: :present, data: { key: secret } } })
      is = provider.get(context, [title]).first
      provider.set(context, title => { is: is, should: is })
      provider.set(context, title => { is: is, should: is.merge(immutable: :true) })
    RUBY
    expect(result).to exit_with(0, /Creating: created.*Updating: changed {immutable => undef} to {immutable => true}/m)
    expect([result.output.scan('Finished').size, result.output]).to match([2, not_include('marker')])
    expect(live(:configmaps)).to include('data' => { 'key' => 'marker' }, 'immutable' => true)
  end

  it 'removes what has no should, and fails the context for a bad resource beside it' do
    apply(:config_map, data: { key: 'value' })
    result = call_provider("provider.set(context, 'bad' => { should: { immutable: 7 } }, title => { should: nil })")
    expect(result).to exit_with(1, /\[bad\].*immutable: must be true or false/, 'Deleting: removed')
    expect(live(:configmaps)).to be_nil
  end
end
