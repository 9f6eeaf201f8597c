# frozen_string_literal: true

require_relative 'lab'

# Host volumes on a Nomad with one node.
class Nomad < Lab
  comparison 'nomad quiet' do
    register(names(500, 'volume'))
    path = file('quiet.yaml', yaml(registrations(names(500, 'volume'))))
    ids = JSON.parse(curl("#{address}/v1/volumes?type=host").output).map { |volume| volume.fetch('ID') }
    urls = file('urls', ids.map { |id| "url = #{address}/v1/volume/host/#{id}\n" }.join)
    compare('Quiet run, 500 Nomad host volumes',
            { 'tautline' => -> { tautline('apply', path, '--detailed-exitcodes') },
              'curl, on one connection' => -> { curl('--config', urls) } }, rounds: 9)
  end

  comparison 'nomad noop' do
    grow(400) do |count|
      once(count) { register(names(count, 'kept') + names(count, 'removed')) }
      declared = registrations(names(count, 'kept'))
      declared.each_value { |it| it.merge!(names(count, 'removed').to_h { |name| [name, { ensure: 'absent' }] }) }
      { 'Noop of kept Nomad volumes, and as many removed' => apply(declared, '--noop') }
    end
  end

  comparison 'nomad bundle' do
    grow(20) do |count, round|
      volumes = names(count, "of-#{count}-#{round}").to_h { |name| [name, { plugin_id: 'mkdir' }] }
      created = puppet_bundle({ nomad_dynamic_host_volume: volumes })
      { 'Creating Nomad host volumes as a bundle under Puppet' => created }
    end
  end

  comparison 'nomad create' do
    grow(200) do |count|
      volumes = ->(**attributes) { { nomad_dynamic_host_volume: names(count, 'new').product([attributes]).to_h } }
      { 'Creating Nomad host volumes' => apply(volumes.call(plugin_id: 'mkdir')),
        'Removing them' => apply(volumes.call(ensure: 'absent')) }
    end
  end

  private

  def start
    system({ 'LAB_LOG_LEVEL' => 'DEBUG' }, 'scripts/lab/nomad-up', @server, exception: true)
    FileUtils.mkdir_p("#{@server}/data")
  end

  def address
    File.read("#{@server}/n1.url").strip
  end

  def environment
    { 'NOMAD_ADDR' => address, 'NOMAD_TOKEN' => File.read("#{@server}/token") }
  end

  def requests
    count_lines('n1.log', 'http: request complete')
  end

  def curl(*arguments)
    run('curl', '-sf', '--fail-early', '-H', "X-Nomad-Token: #{environment['NOMAD_TOKEN']}", *arguments)
  end

  def registrations(names, **more)
    attributes = { host_path: "#{@server}/data", capacity: '1GiB', **more }
    { nomad_dynamic_host_volume_registration: names.to_h { |name| [name, attributes] } }
  end

  # All are registered first, and only then waited for.
  def register(names)
    apply(registrations(names, timeout: 0))
    apply(registrations(names), status: 0)
  end
end
