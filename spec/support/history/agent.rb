# frozen_string_literal: true

require 'tsort'

class History
  # Talks to `tautline serve` as Puppet does, without the second that Puppet takes to start.
  class Agent
    def initialize(input, output)
      @input = input
      @output = output
    end

    # Applies `{type => {title => attributes}}` and purges those types. Yields each resource's reports.
    def apply(resources, purged_types, timeout = 1, &block)
      call(:hello, protocol: 2)
      entries = resources.flat_map do |type, named|
        named.map { |title, attributes| { type: type, title: title, attributes: attributes } }
      end
      entries += purged_types.flat_map { |type| purged(type, resources.fetch(type, {}).keys, timeout) }
      each_in_order(entries.size, call(:declare, resources: entries)) do |id|
        call(:set, id: id).tap(&block).first['error'].nil?
      end
    end

    private

    # Puppet spares only the titles that it knows. The rest is for the executable to spare.
    def purged(type, titles, timeout)
      listed = call(:get, type: type, names: [], purge: true, noop: false)['resources']
      (listed.map { |state| state.fetch('name') } - titles)
        .map { |title| { type: type, title: title, attributes: { ensure: 'absent', timeout: timeout }, purge: true } }
    end

    # Skips what comes after a resource for which the block was false.
    def each_in_order(count, reply)
      before = Array.new(count) { [] }
      reply['order'].each { |first, second| before[second] << first }
      reply['preferred'].each { |first, second| before[second] << first unless needs?(before, first, second) }
      failed = []
      TSort.tsort(before.method(:each_index), ->(id, &block) { before[id].each(&block) }).each do |id|
        failed << id unless (before[id] & failed).empty? && yield(id)
      end
    end

    def needs?(before, id, other)
      id == other || before[id].any? { |first| needs?(before, first, other) }
    end

    def call(operation, **fields)
      @input.puts(JSON.generate(op: operation, **fields))
      reply = JSON.parse(@output.readline)
      reply = JSON.parse(@output.readline) while reply['working']
      reply.fetch('result') { raise "#{operation} failed: #{reply['error']}" }
    end
  end
end
