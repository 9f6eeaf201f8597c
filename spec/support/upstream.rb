# frozen_string_literal: true

require 'net/http'

# Sends the tests' own requests to a server on loopback.
module Upstream
  # A handshake costs more than most requests do, so TLS connections are kept, for any thread.
  @idle = Hash.new { |all, server| all[server] = [] }
  @lock = Mutex.new

  class << self
    # Takes the arguments of Net::HTTP#send_request.
    def request(port, ca_file, *request)
      return Net::HTTP.start('127.0.0.1', port, nil) { |http| http.send_request(*request) } unless ca_file

      server = [port, ca_file]
      http = @lock.synchronize { @idle[server].pop } ||
             Net::HTTP.start('127.0.0.1', port, nil, use_ssl: true, ca_file: ca_file, keep_alive_timeout: 60)
      http.send_request(*request).tap { @lock.synchronize { @idle[server] << http } }
    end
  end
end
