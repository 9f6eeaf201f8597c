# frozen_string_literal: true

require 'socket'

# A plain HTTP proxy on loopback that passes requests to a real server, and spoils the ones it is told to.
class FaultProxy
  # `status` is the server's, once it has answered.
  Request = Struct.new(:verb, :path, :headers, :body, :status) do
    def write?
      verb != 'GET' && !path.include?('dryRun=')
    end

    # A write to the resource itself, and not to the records and locks in Nomad's Variables.
    def change?
      write? && !path.start_with?('/v1/var/')
    end

    def accepted?
      status&.between?(200, 299)
    end
  end

  # Picks the fault once the server has answered: its `choice` returns nil, one of BREAKS, or a proc.
  Afterwards = Struct.new(:choice)

  PAGE = '<html><body>Bad things</body></html>'

  # Answers that the server never sees a request for: status, headers and body.
  ANSWERS = {
    too_many: [429, { 'Retry-After' => '0' }, 'Too many requests'],
    internal: [500, {}, 'internal error'],
    unavailable: [503, {}, PAGE],
    html: [200, { 'Content-Type' => 'text/html' }, PAGE],
    html_not_found: [404, { 'Content-Type' => 'text/html' }, PAGE],
    empty_object: [200, {}, '{}'],
    unauthorized: [401, {}, '{"kind": "Status", "message": "Unauthorized", "code": 401}'],
    forbidden: [403, {}, '{"kind": "Status", "message": "denied by policy", "reason": "Forbidden", "code": 403}'],
    invalid: [422, {}, '{"kind": "Status", "message": "denied by policy", "reason": "Invalid", "code": 422}'],
    expired_page: [410, {}, '{"kind": "Status", "reason": "Expired", "code": 410}'],
  }.freeze

  # Faults of the connection. All but the first let the request take effect.
  BREAKS = %i[reset_before reset_after truncate bad_gateway_after stall_after].freeze

  # Every request so far.
  attr_reader :requests

  # The block gets each request and its number. It returns nil, a key of ANSWERS, an answer of its
  # own, one of BREAKS, an Afterwards, or a proc to call between the server's answer and ours.
  def self.open(upstream, ca_file: nil, &plan)
    new(URI(upstream), ca_file, plan).tap { |proxy| (@open ||= []) << proxy }
  end

  def self.close_all
    @open&.each(&:close)&.clear
  end

  def initialize(upstream, ca_file, plan)
    @upstream = upstream
    @ca_file = ca_file
    @plan = plan || proc {}
    @requests = []
    @lock = Mutex.new
    @server = TCPServer.new('127.0.0.1', 0)
    @threads = []
    @listener = Thread.new { loop { @threads << Thread.new(@server.accept) { |socket| serve(socket) } } }
  end

  def url
    "http://127.0.0.1:#{@server.addr[1]}"
  end

  def close
    @listener.kill.join
    @threads.each(&:kill).each(&:join)
    @server.close
  end

  private

  def serve(socket)
    socket.setsockopt(:TCP, :NODELAY, true)
    while (request = read(socket))
      fault = @lock.synchronize { @plan.call(request, (@requests << request).size) }
      break if handle(socket, request, fault) == :hang_up
    end
  rescue SystemCallError, IOError
    nil # The client went away, as a killed one does.
  ensure
    socket.close
  end

  def read(socket)
    head = socket.gets("\r\n\r\n") or return
    first, *lines = head.split("\r\n")
    headers = lines.to_h { |line| line.split(': ', 2).then { |key, value| [key.downcase, value] } }
    Request.new(*first.split.first(2), headers, socket.read(headers['content-length'].to_i))
  end

  def handle(socket, request, fault)
    return reset(socket) if fault == :reset_before
    return socket.write(format_answer(*ANSWERS.fetch(fault, fault))) if fault.is_a?(Array) || ANSWERS.key?(fault)

    answer = forward(request)
    deliver(socket, answer, fault.is_a?(Afterwards) ? fault.choice.call : fault)
  end

  def deliver(socket, answer, fault)
    case fault
    when :reset_after then return reset(socket)
    when :stall_after then return :hang_up.tap { socket.read }
    when :truncate then return :hang_up.tap { socket.write(answer[0...-2]) }
    when :bad_gateway_after then answer = format_answer(502, {}, PAGE)
    when Proc then fault.call
    end
    socket.write(answer)
  end

  def forward(request)
    headers = request.headers.reject { |key, _| %w[host content-length].include?(key) }
    body = request.body unless request.body.empty?
    reply = Upstream.request(@upstream.port, @ca_file, request.verb, request.path, body, headers)
    request.status = reply.code.to_i
    kept = reply.each_header.to_h.reject { |key, _| %w[content-length transfer-encoding connection].include?(key) }
    format_answer(reply.code, kept, reply.body || '')
  end

  def format_answer(status, headers, body)
    lines = headers.merge('Content-Length' => body.bytesize).map { |key, value| "#{key}: #{value}\r\n" }
    "HTTP/1.1 #{status} -\r\n#{lines.join}\r\n".b + body.b
  end

  def reset(socket)
    socket.setsockopt(Socket::Option.linger(true, 0))
    :hang_up
  end
end

RSpec.configure { |config| config.after { FaultProxy.close_all } }
