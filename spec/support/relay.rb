# frozen_string_literal: true

require 'openssl'
require 'socket'

# Passes bytes from a listener to a loopback port, so that a real server can be reached through other
# TLS than its own, or a Unix socket.
class Relay
  OPEN = [] # rubocop:disable Style/MutableConstant -- The relays to close after the example.

  # How many connections it has taken.
  attr_reader :connections

  def self.open(listener, upstream)
    new(listener, URI(upstream).port).tap { |relay| OPEN << relay }
  end

  def initialize(listener, upstream)
    @listener = listener
    @upstream = upstream
    @connections = 0
    @threads = []
    @acceptor = Thread.new { loop { accept } }
  end

  def port
    @listener.addr[1]
  end

  def close
    @acceptor.kill.join
    @threads.each(&:kill).each(&:join)
    @listener.close
  end

  private

  def admit?(_client)
    true
  end

  def accept
    client = @listener.accept
    @connections += 1
    return client.close unless admit?(client)

    server = TCPSocket.new('127.0.0.1', @upstream)
    @threads.push(Thread.new { copy(client, server) }, Thread.new { copy(server, client) })
  rescue OpenSSL::SSL::SSLError, SystemCallError
    nil # A handshake that was meant to fail.
  end

  def copy(from, to)
    loop { to.write(from.readpartial(1 << 16)) }
  rescue IOError, SystemCallError, OpenSSL::SSL::SSLError
    to.to_io.close
  end
end

RSpec.configure { |config| config.after { Relay::OPEN.each(&:close).clear } }
