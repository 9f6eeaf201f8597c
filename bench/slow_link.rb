# frozen_string_literal: true

require 'socket'

# Passes bytes to a loopback port and back, each of them late by the same time.
class SlowLink
  # @param delay [Float] seconds, in each direction
  def initialize(upstream, delay)
    @delay = delay
    @listener = TCPServer.new('127.0.0.1', 0)
    @acceptor = Thread.new { loop { connect(@listener.accept, TCPSocket.new('127.0.0.1', upstream)) } }
  end

  def port
    @listener.addr[1]
  end

  def close
    @acceptor.kill.join
    @listener.close
  end

  private

  def connect(*sockets)
    sockets.permutation.each do |from, to|
      to.setsockopt(:TCP, :NODELAY, true)
      under_way = Queue.new
      Thread.new { receive(from, under_way) }
      Thread.new { deliver(under_way, to) }
    end
  end

  def receive(socket, under_way)
    loop { under_way << [socket.readpartial(1 << 16), Time.now + @delay] }
  rescue IOError, SystemCallError
    under_way.close
  end

  def deliver(under_way, socket)
    while (bytes, due = under_way.pop)
      sleep [due - Time.now, 0].max
      socket.write(bytes)
    end
  rescue IOError, SystemCallError
    nil # The other end has gone.
  ensure
    socket.close
  end
end
