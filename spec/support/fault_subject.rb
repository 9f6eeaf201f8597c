# frozen_string_literal: true

require_relative 'ceph'

module FaultSweep
  # Every secret of the sweep holds one of these: the text, or its base64.
  SECRET = 'sweep-secret'
  KEYS = %w[old new].map { |word| Ceph.key_for(word) }.freeze
  SECRETS = [SECRET, *KEYS].flat_map { |text| [text, [text].pack('m0')] }.freeze

  # What the server holds of one resource, found without Tautline.
  #
  #   id           tells the resource from its replacement; nil if it is absent
  #   attributes   some of its attributes, as a manifest declares them
  #   kept         what no manifest of the sweep declares, and must survive
  #   whole        all that only a write changes
  #   copies       how many there are of it, or of its disks
  #   record       the record of an unfinished replacement
  #   terminating  whether its deletion has begun
  State = Struct.new(:id, :attributes, :kept, :whole, :copies, :record, :terminating, keyword_init: true)

  # For a server without conditional writes, which may be sent none twice.
  module Unconditional
    def ca_file; end

    def conditional_writes?
      false
    end

    def repeats?(writes)
      writes.uniq { |request| [request.verb, request.path, request.body] }.size < writes.size
    end

    # It is sent its secrets along with all else.
    def exposed(_requests)
      ''
    end
  end

  # One change to one type of resource. A subclass has `type`, `state(name)`, and a method for each
  # move, which gives the attributes before and after. A move's first word says what it does.
  class Subject
    OUTCOMES = { 'create' => 'created', 'update' => 'updated', 'replace' => 'replaced', 'remove' => 'deleted' }.freeze
    # Seconds. A run waits this long for a server that stays away.
    PATIENCE = 25
    ABSENT = { ensure: 'absent', timeout: PATIENCE }.freeze

    attr_reader :server, :move

    def initialize(server, move)
      @server = server
      @move = move
    end

    def outcome
      OUTCOMES.fetch(move[/[a-z]+/])
    end

    # nil if the resource starts out absent.
    def initial(name)
      public_send(move, name).first
    end

    def declared(name)
      public_send(move, name).last
    end

    def title(name)
      name
    end

    # The attributes that have a write of their own, so that no creation or replacement implies them.
    def separate
      []
    end

    # Hooks: before the initial attributes are applied, after that, after each write, after the run under
    # a fault, and at the end.
    def surround(_name); end
    def settle(_name); end
    def landed(_request, _fault); end
    def ended(_name); end
    def discard(_name); end
  end
end
