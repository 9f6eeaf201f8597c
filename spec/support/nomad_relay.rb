# frozen_string_literal: true

require 'openssl'
require 'socket'

# Passes bytes from a listener to Nomad's plain HTTP port, so that the real Nomad can be reached
# through mutual TLS or a Unix socket.
class NomadRelay
  # How many connections it has taken.
  attr_reader :connections

  # A key, and a certificate for `name` that `issuer` signed, or else that of a new CA.
  def self.certify(name, issuer = nil)
    key = OpenSSL::PKey::EC.generate('prime256v1')
    certificate = OpenSSL::X509::Certificate.new
    subject = OpenSSL::X509::Name.parse("/CN=#{name}")
    { version: 2, serial: rand(1 << 32), subject: subject, issuer: issuer ? issuer.last.subject : subject,
      public_key: key, not_before: Time.now - 60, not_after: Time.now + 3600 }
      .each { |field, value| certificate.public_send("#{field}=", value) }
    extension = issuer ? ['subjectAltName', "DNS:#{name}"] : ['basicConstraints', 'CA:TRUE', true]
    certificate.add_extension(OpenSSL::X509::ExtensionFactory.new.create_extension(*extension))
    [key, certificate.sign(issuer ? issuer.first : key, 'SHA256')]
  end

  # A listener whose certificate has `name`, and that takes only clients which `authority` signed.
  def self.tls_listener(name, authority)
    context = OpenSSL::SSL::SSLContext.new
    context.key, context.cert = certify(name, authority)
    context.cert_store = OpenSSL::X509::Store.new.add_cert(authority.last)
    context.verify_mode = OpenSSL::SSL::VERIFY_PEER | OpenSSL::SSL::VERIFY_FAIL_IF_NO_PEER_CERT
    OpenSSL::SSL::SSLServer.new(TCPServer.new('127.0.0.1', 0), context)
  end

  # Relays during the block.
  def self.open(listener, upstream)
    relay = new(listener, URI(upstream).port)
    yield relay
  ensure
    relay&.close
  end

  def initialize(listener, port)
    @listener = listener
    @port = port
    @connections = 0
    @threads = []
    @acceptor = Thread.new { loop { accept } }
  end

  def close
    @acceptor.kill.join
    @threads.each(&:kill).each(&:join)
    @listener.close
  end

  private

  def accept
    client = @listener.accept
    @connections += 1
    server = TCPSocket.new('127.0.0.1', @port)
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
