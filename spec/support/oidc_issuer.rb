# frozen_string_literal: true

require 'base64'
require 'webrick'

# An OpenID issuer over TLS, each of whose refresh tokens works once. No real server here shows that.
class OidcIssuer
  # The refresh token that works now, and the ID token that came with it.
  attr_reader :refresh_token, :id_token, :certificate

  # How many refresh tokens were spent.
  def spent
    refresh_token[/\d+/].to_i
  end

  def self.id_token(seconds)
    parts = [{ alg: 'none' }, { exp: Time.now.to_i + seconds, jti: SecureRandom.hex }, {}]
    parts.map { |part| Base64.urlsafe_encode64(JSON.generate(part), padding: false) }.join('.')
  end

  def initialize
    @refresh_token = 'marker-0'
    @certificate = Certificate.issue('localhost')
    @lock = Mutex.new
    @server = WEBrick::HTTPServer.new(BindAddress: '127.0.0.1', Port: 0, AccessLog: [],
                                      Logger: WEBrick::Log.new(File::NULL))
    @server.mount_proc('/') { |request, reply| @lock.synchronize { answer(request, reply) } }
    Thread.new { @server.start }
    @relay = Relay.open(certificate.listener, "http://127.0.0.1:#{@server[:Port]}")
  end

  def url
    "https://localhost:#{@relay.port}"
  end

  def close
    @server.shutdown
  end

  private

  def answer(request, reply)
    reply.content_type = 'application/json'
    reply.status, body = request.path == '/token/' ? refresh(request) : [200, { token_endpoint: "#{url}/token/" }]
    reply.body = JSON.generate(body)
  end

  def refresh(request)
    given = request.query['refresh_token']
    return [400, { error: 'invalid_grant', error_description: "#{given} is spent" }] if given != refresh_token

    @refresh_token = "marker-#{spent + 1}"
    @id_token = OidcIssuer.id_token(600)
    [200, { access_token: 'unused', token_type: 'Bearer', id_token: id_token, refresh_token: refresh_token }]
  end
end
