# frozen_string_literal: true

class CephHistory
  # One owner's manifest, which changes a little before each run.
  class Catalog
    def initialize(name, world, random)
      @name = name
      @world = world
      @random = random
      @images = {}
      @volumes = {}
    end

    def owner
      "#{@world.pool}-#{@name}"
    end

    def edit
      edit_once(World::NAMES.sample(random: @random)) while @images.empty? || @random.rand < 0.55
      @images.delete(World::NAMES.sample(random: @random)) if @random.rand < 0.25
      self
    end

    def resources
      images = @images.transform_keys { |name| @world.image(name) }
      snapshots = images.select { |_, declared| declared[:snapshot] }.to_h { |title, _| ["#{title}@s", {}] }
      { 'ceph_rbd_image' => images.transform_values { |declared| declared.except(:snapshot) },
        'ceph_rbd_snapshot' => snapshots,
        'kubernetes_rbd_volume_source' => @volumes.to_h { |name, image| [@world.volume(name), source(image)] } }
    end

    def to_s
      "#{@name} runs #{@images}, with the volumes #{@volumes}"
    end

    private

    def edit_once(name)
      declared = @images[name] ||= { size: '1Mi' }
      case @random.rand(8)
      when 0 then declared[:size] = '2Mi'
      when 1, 2 then declared.merge!(object_size: %w[1Mi 2Mi].sample(random: @random), replace: true)
      when 3 then declared[:restore] = [true, false].sample(random: @random)
      when 4 then declared[:snapshot] = true
      when 5 then @volumes[World::NAMES.sample(random: @random)] = name
      else @volumes[name] = name
      end
    end

    def source(image)
      { monitors: [@world.ceph.monitor], pool: @world.pool, image: image, capacity: '1Mi', replace: true, timeout: 20 }
    end
  end
end
