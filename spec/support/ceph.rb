# frozen_string_literal: true

require 'open3'

# A cluster that scripts/lab/ceph-up started. Tests look at it as its admin.
class Ceph
  def initialize(folder)
    @folder = folder
  end

  # The monitor's ADDRESS:PORT.
  def monitor
    File.read(File.join(@folder, 'monitor')).strip
  end

  def ceph(*arguments)
    run('ceph', *arguments)
  end

  def rbd(*arguments, stdin: '')
    run('rbd', *arguments, stdin: stdin)
  end

  def create_pool(pool)
    ceph('osd', 'pool', 'create', pool)
    rbd('pool', 'init', pool)
  end

  # Makes a user who may use the images of one pool, and returns the key.
  def create_user(user, pool:)
    ceph('auth', 'get-or-create-key', "client.#{user}", 'mon', 'profile rbd', 'osd', "profile rbd pool=#{pool}").strip
  end

  # Makes the image POOL/NAME from these bytes.
  def import(image, bytes)
    rbd('import', '-', image, stdin: bytes)
  end

  def export(image)
    rbd('export', image, '-')
  end

  def mapped?(image)
    JSON.parse(rbd('status', '--format', 'json', image))['watchers'].any?
  end

  private

  def run(*command, stdin: '')
    environment = { 'CEPH_CONF' => File.join(@folder, 'ceph.conf'), 'CEPH_ARGS' => nil, 'CEPH_KEYRING' => nil }
    stdout, stderr, status = Open3.capture3(environment, 'timeout', '300', *command, stdin_data: stdin, binmode: true)
    status.success? ? stdout : raise("#{command.join(' ')}: #{status}\n#{stderr}")
  end
end
