# frozen_string_literal: true

require_relative 'relay'

# A proxy that speaks both HTTP's CONNECT and SOCKS5. Whatever it is asked for, it leads to `upstream`.
class ForwardProxy < Relay
  # Each `HOST:PORT` that it was asked for.
  def asked
    @asked ||= []
  end

  # The `USER:PASSWORD` that it wants, if any.
  attr_accessor :login

  private

  def admit?(client)
    client.read(1) == "\x05" ? socks?(client) : tunnel?(client)
  end

  def tunnel?(client)
    head = client.gets("\r\n\r\n")
    asked << head.split[1]
    is_known = head[/^proxy-authorization: Basic (\S+)/i, 1]&.unpack1('m') == login
    client.write("HTTP/1.1 #{is_known ? '200 OK' : '407 Proxy Authentication Required'}\r\n\r\n")
    is_known
  end

  def socks?(client)
    counted(client)
    client.write(login ? "\x05\x02" : "\x05\x00")
    if login
      is_known = client.read(1) && "#{counted(client)}:#{counted(client)}" == login
      client.write(is_known ? "\x01\x00" : "\x01\x01")
      return false unless is_known
    end
    host = client.read(4).end_with?("\x03") ? counted(client) : client.read(4).bytes.join('.')
    asked << "#{host}:#{client.read(2).unpack1('n')}"
    client.write("\x05\x00\x00\x01#{"\x00" * 6}").positive?
  end

  def counted(client)
    client.read(client.read(1).ord)
  end
end
