# frozen_string_literal: true

class NomadHistory
  # One owner's manifest, which changes a little before each run. `force` and a removal last for one run.
  class Catalog
    NAMES = { HOST => %w[h1 h2], "#{HOST}_registration" => %w[r1], CSI => %w[c1 c2],
              "#{CSI}_registration" => %w[s1] }.freeze
    EDITS = { declare: 6, drop: 2, remove: 3, change: 1, replace: 2, move: 1 }.flat_map do |it, odds|
      [it] * odds
    end.freeze

    def initialize(owner, world, random)
      @owner = owner
      @world = world
      @random = random
      @declared = {}
      @bundled = []
    end

    def next_run
      @once = {}
      @random.rand(2..4).times { send(pick(EDITS), *any_thing) }
      aim_at(@world.volumes.select { |volume| NAMES[volume.kind].include?(volume.name[/[^-]+\z/]) })
      bundle = chance(6) ? { ensure: 'absent', force: chance(3) } : {}
      run = Run.new(owner: @owner, declared: @declared.merge(@once), bundled: @bundled & (@declared.keys - @once.keys),
                    bundle: bundle, purge: chance(3) ? NAMES.keys : [])
      run.bundled.each { |thing| @declared.delete(thing) } if bundle.any?
      run
    end

    private

    def pick(choices)
      choices.sample(random: @random)
    end

    def chance(odds)
      @random.rand(odds).zero?
    end

    def any_thing
      type = pick(NAMES.keys + [HOST, CSI])
      [type, @world.name(pick(NAMES[type]))]
    end

    # Most edits miss what exists, and it is the removals that put the guards to the test.
    def aim_at(volumes)
      volumes.sort_by(&:name).each { |volume| remove(volume.kind, volume.name) if chance(3) }
    end

    def declare(type, name)
      @declared[[type, name]] ||= attributes(type, name)
    end

    def drop(*thing)
      @declared.delete(thing)
    end

    def remove(type, name)
      drop(type, name)
      @once[[type, name]] = { ensure: 'absent', force: chance(8), **(type == HOST ? { node_pool: 'default' } : {}) }
    end

    def change(*thing)
      @declared[thing] = declare(*thing).merge(capabilities: [pick([NomadLab::READER, NomadLab::WRITER])])
    end

    # Some of the new volumes can't be made, and then the old one has to stay even under force.
    def replace(type, name)
      hopeless = chance(3)
      new = case type
            when HOST then { constraints: on(hopeless ? 'N1' : pick(%w[n1 n2])), node_id: nil }
            when CSI then hopeless ? { snapshot_id: 'mistyped' } : { parameters: { tier: pick(%w[a b]) } }
            else return
            end
      @once[[type, name]] = declare(type, name).merge(new, replace: true, force: chance(2), hopeless: hopeless).compact
    end

    def move(*thing)
      declare(*thing)
      @bundled = @bundled.include?(thing) ? @bundled - [thing] : @bundled + [thing]
    end

    def on(node)
      [{ attribute: '${node.unique.name}', value: node }]
    end

    def attributes(type, name)
      csi = { plugin_id: 'lab', capabilities: [NomadLab::WRITER], secrets: {} }
      case type
      when HOST then pick([{}, { node_pool: 'default' }])
      when CSI then csi.merge(capacity_min: '1MiB')
      when "#{CSI}_registration" then csi.merge(external_id: storage(CSI) || @world.disk(name))
      else { host_path: "#{storage(HOST) || @world.directory(name)}#{pick(['', '/'])}" }
      end
    end

    # At times, a registration offers the storage of a volume that exists.
    def storage(kind)
      local = @world.volumes.select { |it| it.kind == kind && [nil, @world.nomad.node_id].include?(it.node) }
      local.min_by(&:name)&.place if chance(2)
    end
  end
end
