# frozen_string_literal: true

class NomadHistory
  # Plants bytes in every volume, knows whose each is, and judges what a step did to them.
  class Ledger
    attr_reader :removed

    # The block gets each fault's kind and text.
    def initialize(world, &fault)
      @world = world
      @fault = fault
      @planted = {}
      @volumes = []
      @jobs = []
      @by_hand = []
      @holders = Hash.new { |all, volume| all[volume] = [] }
      @removed = []
    end

    def enter_stranger
      now = @world.volumes
      @by_hand += (now - @volumes).map(&:instance)
      @jobs = @world.named_by_jobs
      @planted.select! { |file, _| intact?(file) }
      plant(now)
    end

    def enter(runs)
      now = @world.volumes
      runs.each { |run| release(run) }
      @planted.keys.reject { |file| intact?(file) }.each { |file| judge_loss(file, runs, now) }
      (@volumes.map(&:instance) - now.map(&:instance)).each { |instance| judge_removal(instance, runs) }
      check_presence(runs, now)
      plant(now)
    end

    private

    def intact?(file)
      File.exist?(file) && File.read(file, 32) == @planted[file]
    end

    def plant(volumes)
      @volumes = volumes
      volumes.map(&:file).select { |file| File.directory?(File.dirname(file)) }.each do |file|
        @planted[file] ||= SecureRandom.hex(16).tap { |bytes| File.write(file, bytes, 0) }
      end
    end

    # An owner may have let go of whatever it no longer declares.
    def release(run)
      @volumes.each do |volume|
        wish = run.wish(volume)
        @holders[volume.instance].delete(run.owner) if wish.empty? || wish[:ensure]
      end
    end

    def judge_loss(file, runs, now)
      @planted.delete(file)
      users = @volumes.select { |volume| volume.file == file }
      sharers = now.select { |volume| volume.file == file && users.any? { |it| it.instance == volume.instance } }
      excuse = users.product(runs).find { |volume, run| may_destroy?(volume, run, sharers) }
      return removed << excuse.first.kind if excuse

      @fault.call(:lost, "the bytes of #{users.map(&:name).join(', ')} are gone")
    end

    def may_destroy?(volume, run, sharers)
      wish = run.wish(volume)
      return false if wish[:type] != volume.kind || wish[:hopeless]
      return wish[:ensure] && wish[:force] && own?(volume, run) if wish[:unnamed]
      return wish[:ensure] || wish[:replace] if wish[:force]

      wish[:ensure] && own?(volume, run) && sharers.empty?
    end

    def own?(volume, run)
      !@by_hand.include?(volume.instance) && (@holders[volume.instance] - [run.owner]).empty?
    end

    # Even a registration, whose bytes stay, may not go from under a job, or unnamed if it is someone else's.
    def judge_removal(instance, runs)
      volume = @volumes.find { |it| it.instance == instance }
      @fault.call(:removed, "#{volume.name} is gone") if runs.none? { |run| may_remove?(volume, run) }
    end

    def may_remove?(volume, run)
      wish = run.wish(volume)
      return false if @jobs.include?(volume.name) && !wish[:force]
      return own?(volume, run) && (wish.empty? || wish[:ensure]) if wish.empty? || wish[:unnamed]

      wish[:ensure] || wish[:replace]
    end

    def check_presence(runs, now)
      now.map(&:name).tally.each { |name, count| @fault.call(:doubled, "#{name} exists #{count} times") if count > 1 }
      return unless runs.one?

      runs.first.achieved.each do |_, name|
        volume = now.find { |it| it.name == name }
        next @fault.call(:missing, "#{name} was reported to be there") unless volume

        @holders[volume.instance] |= [runs.first.owner] unless @by_hand.include?(volume.instance)
      end
    end
  end
end
