# frozen_string_literal: true

require 'json'
require 'open3'
require 'puppet/face'
require_relative '../../puppet_x/tautline'

# Runs the executable, and returns what it prints.
tautline = lambda do |*arguments, input: ''|
  path = PuppetX::Tautline::Executable.find or raise Puppet::Error, PuppetX::Tautline::Executable.missing
  environment = { 'TAUTLINE_CONFDIR' => Puppet[:confdir] }
  output, messages, status = Open3.capture3(environment, [path, 'tautline'], *arguments, stdin_data: input)
  $stderr.write(messages)
  raise Puppet::Error, "tautline #{arguments.first} failed" unless status.success?

  output.force_encoding(Encoding::UTF_8)
end

# The manifest's Tautline resources, shaped as `tautline apply` takes them.
declarations = lambda do
  level = Puppet::Util::Log.level
  # "Compiled catalog" would go to stdout, into the YAML.
  Puppet::Util::Log.level = :warning if level == :notice
  catalog = Puppet::Resource::Catalog.indirection.find(Puppet[:certname])
  resources = catalog.to_ral.resources.grep(PuppetX::Tautline::Resource).reject(&:virtual?)
  resources.group_by(&:type).transform_values do |of_type|
    of_type.to_h { |resource| [resource.title, resource.declaration(&:resolve)] }
  end
ensure
  Puppet::Util::Log.level = level
end

Puppet::Face.define(:kubernetes, '0.1.0') do
  license 'Apache-2.0'
  summary 'Convert between Kubernetes YAML and Puppet manifests.'

  action :convert do
    summary 'Print Kubernetes YAML as a Puppet manifest.'
    arguments '<file>'
    examples '$ puppet kubernetes convert web.yaml > web.pp'

    when_invoked { |file, _options| tautline.call('convert', '--', file, input: file == '-' ? $stdin.read : '') }
  end

  action :compile do
    default
    summary 'Print the Kubernetes objects of a manifest as YAML.'
    examples '$ puppet kubernetes compile --manifest web.pp > web.yaml'

    option('--show-secrets') { summary 'Print the values of Secrets, and Sensitive values.' }

    when_invoked do |options|
      flags = options[:show_secrets] ? ['--show-secrets'] : []
      tautline.call('compile', '-', *flags, input: JSON.generate(declarations.call, max_nesting: false))
    end
  end
end
