# frozen_string_literal: true

require 'open3'
require 'securerandom'

# A cluster that scripts/lab/ceph-up started. Tests look at it as its admin.
class Ceph
  PROGRAM = File.expand_path('../../scripts/lab/unpacked', __dir__)

  def self.instance
    @instance ||= new(Lab.start('ceph-up'))
  end

  # A key as `ceph-authtool --gen-print-key` makes one.
  def self.new_key
    [[1, Time.now.to_i, 0, 16].pack('vVVv') + SecureRandom.bytes(16)].pack('m0')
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

  def rbd(*arguments, stdin: '')
    run('rbd', *arguments, stdin: stdin)
  end

  def rados(*arguments)
    run('rados', *arguments)
  end

  def query(*arguments)
    output = rbd('--format=json', *arguments)
    output.strip.empty? ? {} : JSON.parse(output.force_encoding('UTF-8'))
  end

  def create_pool(pool)
    ceph('osd', 'pool', 'create', pool)
    rbd('pool', 'init', pool)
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

  def mapped?(image)
    query('status', image)['watchers'].any?
  end

  # Holds an image open during the block, as a node does that has it mapped.
  def watching(image)
    Open3.popen2e(environment, PROGRAM, 'rbd', 'watch', image) do |stdin, _output, process|
      Lab.await('the watch') { mapped?(image) }
      yield
    ensure
      stdin.puts
      process.join
    end
  end

  # Stops `mon` or `osd` from answering during the block.
  def freezing(daemon)
    pid = Integer(File.read(file('pids'))[/^(\d+) #{daemon}$/, 1])
    Process.kill('STOP', pid)
    yield
  ensure
    Process.kill('CONT', pid) if pid
  end

  private

  def environment
    { 'CEPH_CONF' => file('ceph.conf'), 'CEPH_ARGS' => nil, 'CEPH_KEYRING' => nil, 'TZ' => 'UTC' }
  end

  def run(*command, stdin: '')
    stdout, stderr, status = Open3.capture3(environment, 'timeout', '300', PROGRAM, *command,
                                            stdin_data: stdin, binmode: true)
    status.success? ? stdout : raise("#{command.join(' ')}: #{status}\n#{stderr}")
  end
end
