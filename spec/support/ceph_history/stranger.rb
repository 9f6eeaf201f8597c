# frozen_string_literal: true

class CephHistory
  # A person who moves images about by hand, and destroys none.
  class Stranger
    def initialize(world, random)
      @world = world
      @ceph = world.ceph
      @random = random
      @undoings = []
    end

    # Returns what it did.
    def act
      name = (@world.names & World::NAMES).sample(random: @random)
      deed = %i[rename rename trash migrate undo].sample(random: @random)
      return send(deed, @world.image(name), @world.image("away#{SecureRandom.hex(2)}")) if name && deed != :undo

      undo
    end

    private

    def rename(image, away)
      @ceph.rbd('rename', image, away)
      @undoings << [image, ['rename', away, image]]
      "renames #{image}"
    end

    def trash(image, _)
      @ceph.rbd('trash', 'mv', '--expires-at=2099-01-01', image)
      "trashes #{image}"
    end

    def migrate(image, away)
      @ceph.rbd('migration', 'prepare', image, away)
      @world.migrations << away
      "begins to migrate #{image}"
    end

    def undo
      return "aborts the migration to #{@world.abort_migration}" if @world.migrations.any?

      image, command = @undoings.pop
      return 'does nothing' if image.nil? || @world.names.include?(File.basename(image))

      @ceph.rbd(*command)
      "brings #{image} back"
    end
  end
end
