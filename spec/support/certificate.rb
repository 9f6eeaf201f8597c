# frozen_string_literal: true

require 'openssl'

# A certificate and its key.
class Certificate
  # `issuers` are the certificates above it, with the root last.
  attr_reader :key, :x509, :issuers

  # With `version: 1` it has no extensions, as when a plain `openssl x509 -req` signs it.
  # `with` adds or replaces extensions, in the words of OpenSSL's configuration. Nil drops one.
  def self.issue(name, by: nil, key: OpenSSL::PKey::EC.generate('prime256v1'), **options)
    x509 = unsigned(name, by, key, options)
    x509.extensions = extensions(name, options.fetch(:ca, by.nil?), options.fetch(:with, {})) if x509.version.positive?
    new(key, x509.sign(by ? by.key : key, options.fetch(:digest, 'SHA256')), by ? [by, *by.issuers] : [])
  end

  def self.unsigned(name, issuer, key, options)
    subject = OpenSSL::X509::Name.parse("/CN=#{name}")
    from, to = options.fetch(:valid, [-60, 3600]).map { |seconds| Time.now + seconds }
    { version: options.fetch(:version, 3) - 1, serial: options.fetch(:serial) { rand(1 << 32) }, subject: subject,
      public_key: key, issuer: issuer ? issuer.x509.subject : subject, not_before: from, not_after: to }
      .each_with_object(OpenSSL::X509::Certificate.new) { |(field, value), x509| x509.public_send("#{field}=", value) }
  end

  def self.extensions(name, is_authority, more)
    all = { subjectAltName: "DNS:#{name}", basicConstraints: "critical,CA:#{is_authority.to_s.upcase}" }.merge(more)
    all.flat_map { |oid, values| Array(values).map { |value| extension(oid.to_s, value) } }
  end

  # The factory takes only extensions that OpenSSL has a name for.
  def self.extension(oid, value)
    bytes = value[/DER:(.*)/, 1] or return OpenSSL::X509::ExtensionFactory.new.create_extension(oid, value)
    OpenSSL::X509::Extension.new(oid, [bytes.delete(':')].pack('H*'), value.start_with?('critical'))
  end

  # Reads STEM.key and STEM.crt.
  def self.read(stem)
    new(OpenSSL::PKey.read(File.read("#{stem}.key")), OpenSSL::X509::Certificate.new(File.read("#{stem}.crt")))
  end

  def initialize(key, x509, issuers = [])
    @key = key
    @x509 = x509
    @issuers = issuers
  end

  def pem
    x509.to_pem
  end

  # A loopback listener that shows this certificate and `chain`. With `clients_of`, each client needs one too.
  def listener(clients_of: nil, chain: issuers[0...-1])
    context = OpenSSL::SSL::SSLContext.new
    context.security_level = 0 # Weak certificates are for the client to refuse.
    context.add_certificate(x509, key, chain.map(&:x509))
    if clients_of
      context.cert_store = OpenSSL::X509::Store.new.add_cert(clients_of.x509)
      context.verify_mode = OpenSSL::SSL::VERIFY_PEER | OpenSSL::SSL::VERIFY_FAIL_IF_NO_PEER_CERT
    end
    OpenSSL::SSL::SSLServer.new(TCPServer.new('127.0.0.1', 0), context)
  end
end
