# frozen_string_literal: true

# The Kubernetes and Puppet part of scripts/bench.

require 'fileutils'
require 'json'
require 'yaml'
require_relative 'stopwatch'

LAB, PATTERN = ARGV
TYPE = 'kubernetes_rbd_volume_source'
TAUTLINE = ENV.fetch('TAUTLINE_BIN')
WATCH = Stopwatch.new(LAB)
$stdout.sync = true

def file(name, text)
  File.join(LAB, name).tap do |path|
    FileUtils.mkdir_p(File.dirname(path))
    File.write(path, text)
  end
end

# YAML without the anchors that shared Ruby objects would give it.
def yaml(*documents)
  documents.map { |document| JSON.parse(JSON.generate(document)).to_yaml }.join
end

def attributes(image)
  { monitors: ['ceph-a:6789', 'ceph-b:6789'], image: image, pool: 'kube', secret_ref: { name: 'ceph' } }
end

def names(count, prefix = 'volume')
  Array.new(count) { |index| "#{prefix}-#{index}" }
end

def declarations(names)
  file("#{names.last}.yaml", yaml(TYPE => names.to_h { |name| [name, attributes(name)] }))
end

def objects(names)
  volumes = names.map do |name|
    rbd = attributes(name).transform_keys { |key| key == :secret_ref ? :secretRef : key }
    { apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name: name },
      spec: { capacity: { storage: '1Gi' }, accessModes: ['ReadWriteOnce'], rbd: rbd } }
  end
  file('objects.yaml', yaml(*volumes))
end

def tautline(path, status = 0)
  -> { WATCH.run(TAUTLINE, 'apply', path, '--detailed-exitcodes', status: status) }
end

def kubectl(*arguments)
  -> { WATCH.run('kubectl', '--cache-dir', "#{LAB}/cache", *arguments) }
end

# Its check of each object against the schema would take it several times longer still.
def kubectl_apply(names)
  kubectl('apply', '--server-side', '--force-conflicts', '--validate=false', '-f', objects(names))
end

def puppet(type, names)
  declared = "monitors => ['ceph-a:6789', 'ceph-b:6789'], pool => 'kube', secret_ref => { 'name' => 'ceph' }"
  site = file("#{type}.pp", names.map { |name| "#{type} { '#{name}': image => '#{name}', #{declared} }\n" }.join)
  -> { WATCH.run('puppet', 'apply', '--confdir', "#{LAB}/puppet", '--detailed-exitcodes', site) }
end

# Waits until the controllers have nothing left to do for the volumes, and returns their phases.
def settled_phases
  loop do
    phases = `kubectl --cache-dir #{LAB}/cache get pv -o 'jsonpath={.items[*].status.phase}'`.split
    return phases unless phases.include?('Pending')

    sleep 2
  end
end

def remove_volumes
  kubectl('delete', '--raw', '/api/v1/persistentvolumes').call
  sleep 1 until settled_phases.empty?
end

# The same attributes and data types under a plain Resource API provider that does no work.
def install_floor
  type = File.read("lib/puppet/type/#{TYPE}.rb").gsub(TYPE, 'floor').gsub(/^PuppetX.*/, '')
  file('puppet/code/modules/floor/lib/puppet/type/floor.rb',
       type.sub(/^require_relative.*/, "require 'puppet/resource_api'"))
  file('puppet/code/modules/floor/lib/puppet/provider/floor/floor.rb', <<~RUBY)
    class Puppet::Provider::Floor::Floor
      def get(_context, names)
        names.map do |name|
          { name: name, ensure: 'present', monitors: ['ceph-a:6789', 'ceph-b:6789'], image: name, pool: 'kube',
            secret_ref: { 'name' => 'ceph' } }
        end
      end
    end
  RUBY
end

def workloads
  names(500, 'app').flat_map do |name|
    container = { name: 'app', image: 'app:1', ports: [{ containerPort: 80 }], resources: { limits: { cpu: '0.5' } } }
    template = { metadata: { labels: { app: name } }, spec: { containers: [container] } }
    [{ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: name }, data: { key: name } },
     { apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name: name },
       spec: { replicas: 2, selector: { matchLabels: { app: name } }, template: template } }]
  end
end

def comparison(name)
  yield if name.match?(PATTERN)
end

thousand = names(1000)

comparison 'startup' do
  one = declarations(names(1))
  WATCH.compare('tautline --version', { 'tautline' => -> { WATCH.run(TAUTLINE, '--version') } }, rounds: 21)
  WATCH.compare('Validating one resource', { 'tautline' => -> { WATCH.run(TAUTLINE, 'validate', one) } }, rounds: 21)
end

comparison 'create' do
  contenders = { 'kubectl' => kubectl_apply(thousand),
                 'tautline' => tautline(declarations(thousand), 2) }
  cleaning = contenders.transform_values { |create| -> { create.call.tap { remove_volumes } } }
  WATCH.compare('Creating 1,000 volumes', cleaning, rounds: 3)
end

comparison 'quiet' do
  ours = tautline(declarations(thousand))
  theirs = kubectl_apply(thousand)
  tautline(declarations(thousand), 2).call
  theirs.call
  settled_phases
  WATCH.compare('Quiet run, 1,000 volumes', { 'kubectl' => theirs, 'tautline' => ours })
  install_floor
  WATCH.compare('Quiet puppet apply, the same',
                { 'tautline' => puppet(TYPE, thousand), 'floor' => puppet('floor', thousand) })
  remove_volumes
end

comparison 'objects' do
  path = file('workloads.yaml', yaml(*workloads))
  tautline(path, 2).call
  WATCH.compare('Quiet run, 500 Deployments and 500 ConfigMaps', { 'tautline' => tautline(path) })
end

comparison 'scale' do
  tautline(declarations(thousand), 2).call
  settled_phases
  small = WATCH.compare('Quiet run, 1,000 volumes of 1,000', { 'tautline' => tautline(declarations(thousand)) }).first
  all = declarations(names(10_000))
  WATCH.compare('Creating 9,000 more', { 'tautline' => tautline(all, 2) }, rounds: 1)
  settled_phases
  large = WATCH.compare('Quiet run, 10,000 volumes', { 'tautline' => tautline(all) }).first
  puts format('  ratio      %.2f times the time of 1,000', large.seconds / small.seconds)
  WATCH.compare('Quiet run, one volume of 10,000', { 'tautline' => tautline(declarations(names(1))) })
end
