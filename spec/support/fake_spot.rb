# frozen_string_literal: true

require 'webrick'

# Spot's API on loopback, written from its published contract and sharing nothing with the client.
# This part speaks HTTP: credentials, envelopes, faults and the log. FakeSpot::Account holds the nodes.
class FakeSpot
  BASE = '/azure/compute/statefulNode'
  TOKEN = 'fake-spot-token'
  ACCOUNT = 'act-12345678'

  # A request. Its route is such as 'PUT /ID/state'.
  Call = Struct.new(:route, :id, :query, :body, :token)

  # An error reply.
  class Refusal < StandardError
    attr_reader :code, :status

    def initialize(code, message, status: 400)
      super(message)
      @code = code
      @status = status
    end
  end

  # `violations` are the ways in which requests departed from the OpenAPI document.
  attr_reader :account, :calls, :violations

  def initialize
    @account = Account.new
    @calls = []
    @violations = []
    @faults = Hash.new { |faults, route| faults[route] = [] }
    @lock = Mutex.new
    @server = WEBrick::HTTPServer.new(
      BindAddress: '127.0.0.1', Port: 0, Logger: WEBrick::Log.new(File::NULL), AccessLog: [],
      AcceptCallback: ->(socket) { socket.setsockopt(:TCP, :NODELAY, true) }
    )
    @server.define_singleton_method(:service, &method(:serve))
    @thread = Thread.new { @server.start }
    Lab.await('the fake Spot') { @server.status == :Running }
  end

  def url
    "http://127.0.0.1:#{@server.config[:Port]}"
  end

  def stop
    @server.shutdown
    @thread.join
  end

  # The requests that the block caused.
  def during
    before = calls.size
    yield
    calls.drop(before)
  end

  def writes(&block)
    (block ? during(&block) : calls).reject { |call| call.route.start_with?('GET') }
  end

  # Answers the next requests to a route with this, without carrying them out.
  def intercept(route, status:, body: '', headers: {}, times: 1)
    times.times { @faults[route] << [status, body, headers] }
  end

  # Carries out the next request to a route, then hangs up.
  def lose_reply(route)
    @faults[route] << :lost
  end

  def refusal(status, code, message)
    envelope(status, errors: [{ code: code, message: message }])
  end

  private

  def serve(request, response)
    status, body, headers = @lock.synchronize { answer(record(request)) }
    return Thread.current[:WEBrickSocket].shutdown unless status

    response.status = status
    headers&.each { |name, value| response[name] = value }
    response.body = body.is_a?(String) ? body : JSON.generate(body)
  end

  def record(request)
    path = request.request_uri.path.delete_prefix(BASE)
    id = path[%r{/(s[si]n-\h+)}, 1] || path[%r{/virtualMachine/([^/]+)}, 1]
    route = "#{request.request_method} /#{path.sub(%r{/resourceGroup/[^/]+/virtualMachine}, '').delete_prefix('/')}"
    query = URI.decode_www_form(request.query_string.to_s).to_h
    body = request['content-length'] && JSON.parse(request.body)
    token = request['authorization'].to_s.delete_prefix('Bearer ')
    Call.new(id ? route.sub(id, 'ID') : route, id, query, body, token).tap { |call| calls << call }
  end

  def answer(call)
    violations.concat(Contract.violations(call))
    raise Refusal.new('UNAUTHORIZED', "Bad token #{call.token}", status: 401) unless call.token == TOKEN

    fault = @faults[call.route].shift
    return fault if fault.is_a?(Array)

    items = account.handle(call)
    [200, envelope(200, items ? { items: items, count: items.size } : {})] unless fault == :lost
  rescue Refusal => e
    [e.status, refusal(e.status, e.code, e.message)]
  end

  def envelope(status, content)
    message = WEBrick::HTTPStatus.reason_phrase(status)
    { request: { id: "req-#{calls.size}" }, response: { status: { code: status, message: message }, **content } }
  end
end
