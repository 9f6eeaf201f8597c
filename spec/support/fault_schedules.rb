# frozen_string_literal: true

# Runs a mix of changes through a FaultProxy that spoils requests at random, then again without it.
# The including group defines:
#
#   seeds          which schedules to run
#   with_server    yields a scratch server: its `url`, `ca_file`, the target section for a URL, and a lookup
#   kinds          names for the sorts of resource to mix
#   declaration    a type and attributes for a kind, a title and a version, 1 or 2
#   patience       the `timeout` of the runs without faults
#
# The lookup gives the versions that the server holds for a title, found without Tautline.
RSpec.shared_examples 'a back end under faults' do
  # Each resource's version before and after. nil is absent.
  moves = { create: [nil, 2], update: [1, 2], keep: [1, 1], delete: [1, nil], gone: [nil, nil] }
  faults = FaultProxy::BREAKS + (FaultProxy::ANSWERS.keys - [:expired_page])

  define_method(:resources_at) do |seed, prefix, side|
    picked = kinds.product(moves.to_a).sample(8, random: Random.new(seed))
    picked.each_with_object({}) do |(kind, (move, versions)), resources|
      title = "#{prefix}-#{kind}-#{move}"
      type, attributes = declaration(kind, title, versions[side] || 1)
      (resources[type] ||= {})[title] = versions[side] ? attributes : { ensure: 'absent' }
    end
  end

  # Small pages make lists long enough to have tokens that expire.
  define_method(:schedule) do |seed|
    random = Random.new(seed)
    left = random.rand(1..4)
    lambda do |request, _number|
      request.path = request.path.sub('limit=500', 'limit=7')
      next unless left.positive? && random.rand < 0.25

      left -= 1
      request.path.include?('continue=') && random.rand < 0.5 ? :expired_page : faults.sample(random: random)
    end
  end

  def apply_through(server, url, resources, timeout, *arguments)
    config = write_file("#{unique}.json", JSON.generate(targets: { default: server[:section].call(url) }))
    timed = resources.transform_values { |named| named.transform_values { |own| own.merge(timeout: timeout) } }
    tautline_apply(timed, '--config', config, *arguments).json
  end

  def apply_cleanly(server, resources)
    apply_through(server, server[:url], resources, patience).each { |report| expect(report).not_to include('error') }
  end

  define_method(:check) do |server, report|
    before, after = moves.fetch(report['title'].split('-').last.to_sym).map { |version| [version].compact }
    allowed = report['error'] ? [before, after] : [after]
    expect(allowed).to include(server[:lookup].call(report['title'])), "wrong state after #{report}"
    expect(report['outcome']).to match(/unchanged|failed/) if before == after
  end

  def run_schedule(seed, server)
    prefix = unique("f#{seed}")
    wanted = resources_at(seed, prefix, 1)
    apply_cleanly(server, resources_at(seed, prefix, 0))

    proxy = FaultProxy.open(server[:url], ca_file: server[:ca_file], &schedule(seed))
    faulty = apply_through(server, proxy.url, wanted, [patience, 2].min, '--request-timeout', '2', '--concurrency', '1')
    faulty.each { |report| check(server, report) }

    apply_cleanly(server, wanted).each { |report| check(server, report) }
    apply_cleanly(server, wanted.transform_values { |named| named.transform_values { { ensure: 'absent' } } })
    faulty.count { |report| report['error'] }
  end

  # Returns how many resources failed under faults.
  def work_through(queue)
    Thread.current.report_on_exception = false
    Enumerator.new { |all| while (seed = queue.pop) do all << seed end }.sum do |seed|
      with_server { |server| run_schedule(seed, server) }
    rescue RSpec::Expectations::ExpectationNotMetError => e
      queue.clear
      raise e.exception("seed #{seed}: #{e.message}")
    end
  end

  it 'loses, doubles and misreports nothing, and converges afterwards' do
    environment
    queue = seeds.each_with_object(Queue.new) { |seed, all| all << seed }.close
    workers = Array.new(6) { Thread.new { work_through(queue) } }
    # Faults that never failed anything would prove nothing.
    expect(workers.sum(&:value)).to be_positive
  ensure
    workers&.each(&:kill)
  end
end
