# frozen_string_literal: true

# Throwaway servers on loopback. Each kind starts when a test first needs it, and serves the whole suite.
module Lab
  ROOT = File.expand_path('../..', __dir__)
  # Go's servers take less processor time with more memory, and with no second thread that looks for work.
  THRIFTY = { 'GOGC' => '300', 'GOMAXPROCS' => '1' }.freeze

  @folders = []

  class << self
    # Runs scripts/lab/SCRIPT in a new folder, and returns the folder.
    def start(script, environment = {})
      folder = File.realpath(Dir.mktmpdir('tl'))
      @folders << folder
      system(THRIFTY.merge(environment), File.join(ROOT, 'scripts/lab', script), folder,
             out: File::NULL, exception: true)
      folder
    end

    # The process of a server that a script has started in that folder.
    def pid(folder, server)
      Integer(File.read(File.join(folder, 'pids'))[/^(\d+) #{server}$/, 1])
    end

    def stop_all
      @folders.each do |folder|
        system(File.join(ROOT, 'scripts/lab/down'), folder)
        FileUtils.rm_rf(folder)
      end
    end

    # Returns the block's first truthy value. It asks ever less often, or many who wait would starve what they wait for.
    def await(what, seconds: 120)
      start = Time.now
      until (value = yield)
        waited = Time.now - start
        raise "gave up waiting for #{what}" if waited > seconds

        sleep((waited / 8).clamp(0.05, 1))
      end
      value
    end

    # An address that refuses connections. Its socket stays bound, so nothing else can take the port.
    def dead_address
      @dead_socket ||= Socket.new(:INET, :STREAM).tap { |socket| socket.bind(Addrinfo.tcp('127.0.0.1', 0)) }
      "127.0.0.1:#{@dead_socket.local_address.ip_port}"
    end
  end
end
