# frozen_string_literal: true

require 'digest'
require 'open3'
require 'securerandom'

# A cluster that scripts/lab/ceph-up started. Tests look at it as its admin.
class Ceph
  PROGRAMS = File.expand_path("../../.lab/ceph-#{ENV.fetch('LAB_CEPH_SUITE', 'trixie')}/wrappers", __dir__)

  def self.instance
    @instance ||= new(Lab.start('ceph-up'))
  end

  # A key of the type that this Ceph makes by default.
  def self.new_key
    IO.popen(["#{PROGRAMS}/ceph-authtool", '--gen-print-key'], &:read).strip
  end

  # A key of the type `aes` or `aes256k`.
  def self.key_of(type)
    number, length = { 'aes' => [1, 16], 'aes256k' => [2, 32] }.fetch(type)
    [[number, Time.now.to_i, 0, length].pack('vVVv') + SecureRandom.bytes(length)].pack('m0')
  end

  # A well-formed key that no Ceph knows, and the same one for the same word.
  def self.key_for(word)
    [[1, 0, 16, Digest::MD5.digest(word)].pack('vQva*')].pack('m0')
  end

  def initialize(folder)
    @folder = folder
  end

  # A file that scripts/lab/ceph-up wrote.
  def file(name)
    File.join(@folder, name)
  end

  # The monitor's ADDRESS:PORT.
  def monitor
    File.read(file('monitor')).strip
  end

  def admin_key
    File.read(file('admin.key')).strip
  end

  def ceph(*arguments)
    run('ceph', *arguments)
  end

  # Runs many commands of `ceph` in one process, which goes on after a failure.
  def script(commands)
    Open3.capture2e(environment, "#{PROGRAMS}/ceph", stdin_data: commands.map { |it| "#{it.shelljoin}\n" }.join)
  end

  def rbd(*arguments, stdin: '')
    run('rbd', *arguments, stdin: stdin)
  end

  def rados(*arguments, stdin: '')
    run('rados', *arguments, stdin: stdin)
  end

  # Sets the state in an image's header, as a dead `rbd migration` leaves it. With nil, it has none.
  def mark_migration((pool, namespace, id), state)
    omap = lambda do |verb, *rest, stdin: ''|
      rados('-p', pool, '-N', namespace, verb, "rbd_header.#{id}", *rest, stdin: stdin)
    end
    omap['setomapval', 'features', stdin: [state ? 573 : 61].pack('Q<')]
    return omap['rmomapkey', 'migration'] unless state

    mark = omap['getomapval', 'migration', '-']
    mark.setbyte(-10, { preparing: 1, aborting: 5 }.fetch(state))
    omap['setomapval', 'migration', stdin: mark]
  end

  # The name that opens POOL/IMAGE while a rollback bars it.
  def alias_of(image)
    pool, name = image.split('/')
    "#{pool}/tautline-rollback.#{rados('-p', pool, 'getomapval', 'rbd_directory', "name_#{name}", '-')[4..]}"
  end

  def query(*arguments)
    output = rbd('--format=json', *arguments)
    output.strip.empty? ? {} : JSON.parse(output.force_encoding('UTF-8'))
  end

  def create_pool(pool)
    ceph('osd', 'pool', 'create', pool)
    rbd('pool', 'init', pool)
  end

  # Its entry in the OSD map, or nil.
  def pool(name)
    JSON.parse(ceph('osd', 'pool', 'ls', 'detail', '--format=json')).find { |entry| entry['pool_name'] == name }
  end

  def delete_pool(pool)
    ceph('osd', 'pool', 'rm', pool, pool, '--yes-i-really-really-mean-it')
  end

  # Makes a user who may use the images of one pool, and returns the key.
  def create_user(user, pool:)
    ceph('auth', 'get-or-create-key', "client.#{user}", 'mon', 'profile rbd', 'osd', "profile rbd pool=#{pool}").strip
  end

  # Its key and caps, or nil.
  def user(name)
    JSON.parse(ceph('auth', 'ls', '--format=json'))['auth_dump'].find { |entry| entry['entity'] == "client.#{name}" }
  end

  # Makes the image POOL/NAME from these bytes.
  def import(image, bytes)
    rbd('import', '-', image, stdin: bytes)
  end

  def export(image)
    rbd('export', image, '-')
  end

  # Writes these bytes to the start of an image, as a workload would.
  def write(image, bytes)
    size = query('info', image)['size']
    difference = ["rbd diff v1\n", 's', size, 'w', 0, bytes.bytesize, bytes, 'e'].pack('a*aQ<aQ<Q<a*a')
    rbd('import-diff', '-', image, stdin: difference)
  end

  # The types of key that can sign in.
  def key_types
    JSON.parse(ceph('mon', 'dump', '--format=json'))['auth_allowed_ciphers']&.map { |type| type['name'] } || ['aes']
  end

  # The watchers of Tautline's locks in a pool.
  def lock_holders(pool)
    locks = rados('--pool', pool, 'ls').split.grep(/\Atautline\.lock/)
    locks.flat_map { |object| rados('--pool', pool, 'listwatchers', object).lines }
  end

  def mapped?(image)
    query('status', image)['watchers'].any?
  end

  # Holds an image open during the block, as a node does that has it mapped.
  def watching(image, *options)
    Open3.popen2e(environment, "#{PROGRAMS}/rbd", *options, 'watch', image) do |stdin, _output, process|
      Lab.await('the watch') { mapped?(image) }
      yield
    ensure
      stdin.puts
      process.join
    end
  end

  # Stops `mon` or `osd` from answering during the block.
  def freezing(daemon)
    pid = Lab.pid(@folder, daemon)
    Process.kill('STOP', pid)
    yield
  ensure
    Process.kill('CONT', pid) if pid
  end

  private

  def environment
    { 'CEPH_CONF' => file('ceph.conf'), 'CEPH_ARGS' => nil, 'CEPH_KEYRING' => nil, 'TZ' => 'UTC' }
  end

  def run(program, *arguments, stdin: '')
    stdout, stderr, status = Open3.capture3(environment, 'timeout', '300', "#{PROGRAMS}/#{program}", *arguments,
                                            stdin_data: stdin, binmode: true)
    status.success? ? stdout : raise("#{program} #{arguments.join(' ')}: #{status}\n#{stderr}")
  end
end
