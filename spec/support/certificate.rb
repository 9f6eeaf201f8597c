# frozen_string_literal: true

require 'openssl'

# A certificate and its key.
class Certificate
  attr_reader :key, :x509

  # With `version: 1` it has no extensions, as when a plain `openssl x509 -req` signs it.
  def self.issue(name, by: nil, key: OpenSSL::PKey::EC.generate('prime256v1'), **options)
    x509 = OpenSSL::X509::Certificate.new
    subject = OpenSSL::X509::Name.parse("/CN=#{name}")
    from, to = options.fetch(:valid, [-60, 3600]).map { |seconds| Time.now + seconds }
    { version: options.fetch(:version, 3) - 1, serial: rand(1 << 32), subject: subject, public_key: key,
      issuer: by ? by.x509.subject : subject, not_before: from, not_after: to }
      .each { |field, value| x509.public_send("#{field}=", value) }
    x509.extensions = extensions(name, options.fetch(:ca, by.nil?), options[:usage]) if x509.version.positive?
    new(key, x509.sign(by ? by.key : key, 'SHA256'))
  end

  def self.extensions(name, is_authority, usage)
    { 'subjectAltName' => "DNS:#{name}", 'basicConstraints' => "critical,CA:#{is_authority.to_s.upcase}",
      'extendedKeyUsage' => usage }.compact.map { |pair| OpenSSL::X509::ExtensionFactory.new.create_extension(*pair) }
  end

  # Reads STEM.key and STEM.crt.
  def self.read(stem)
    new(OpenSSL::PKey.read(File.read("#{stem}.key")), OpenSSL::X509::Certificate.new(File.read("#{stem}.crt")))
  end

  def initialize(key, x509)
    @key = key
    @x509 = x509
  end

  def pem
    x509.to_pem
  end

  # A loopback listener that shows this certificate, and wants one from each client if `clients_of` is given.
  def listener(clients_of: nil)
    context = OpenSSL::SSL::SSLContext.new
    context.add_certificate(x509, key)
    if clients_of
      context.cert_store = OpenSSL::X509::Store.new.add_cert(clients_of.x509)
      context.verify_mode = OpenSSL::SSL::VERIFY_PEER | OpenSSL::SSL::VERIFY_FAIL_IF_NO_PEER_CERT
    end
    OpenSSL::SSL::SSLServer.new(TCPServer.new('127.0.0.1', 0), context)
  end
end
