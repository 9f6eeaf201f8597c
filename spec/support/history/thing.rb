# frozen_string_literal: true

class History
  # A name in a history's pool. Over time, several objects may have it.
  class Thing
    GROUP = 'history.example.com'
    Kind = Struct.new(:api, :plural, :type, :field)
    KINDS = {
      'ConfigMap' => Kind.new('v1', 'configmaps', 'kubernetes_config_map', %w[data]),
      'Secret' => Kind.new('v1', 'secrets', 'kubernetes_secret', %w[data]),
      'Widget' => Kind.new("#{GROUP}/v1", 'widgets', 'kubernetes_object', %w[spec]),
      'Namespace' => Kind.new('v1', 'namespaces', 'kubernetes_namespace', %w[metadata labels]),
    }.freeze

    # Few names, so that the parties meet. Few pools have a namespace, which takes seconds to go.
    def self.pool(random, home, space_name)
      space = new('Namespace', 'space', nil, name: space_name) if random.rand(5).zero?
      things = %w[ConfigMap ConfigMap Secret Secret Widget].sample(3, random: random).zip(%w[one two three])
      things = things.map { |kind, name| new(kind, name, space && random.rand(3).positive? ? space : home) }
      space ? [space, *things, new('ConfigMap', 'private', space)] : things
    end

    attr_reader :kind, :name, :space

    # `place` is the name of a namespace that stays, or the Thing for one that may go.
    def initialize(kind, label, place, name: label)
      @kind = kind
      @label = label
      @name = name
      @space = place if place.is_a?(Thing)
      @namespace = @space ? @space.name : place
    end

    def secret?
      kind == 'Secret'
    end

    def namespace?
      kind == 'Namespace'
    end

    # Whether catalogs declare it, or only the stranger knows of it.
    def shared?
      name != 'private'
    end

    def type
      about.type
    end

    def title
      [("Widget.#{GROUP}" if kind == 'Widget'), @namespace, name].compact.join('/')
    end

    def path
      root = about.api == 'v1' ? '/api' : '/apis'
      [root, about.api, *(['namespaces', @namespace] if @namespace), about.plural, name].join('/')
    end

    # The part of an object that has these keys. A key always has the same value, so owners never clash.
    def fields(keys)
      values = keys.to_h { |key| [key, secret? ? ["dummy-#{key}"].pack('m0') : "dummy-#{key}"] }
      about.field.reverse.reduce(values) { |inner, field| { field => inner } }
    end

    def values(object)
      object.dig(*about.field) || {}
    end

    def document(keys)
      identity = { 'name' => name, 'namespace' => @namespace }.compact
      { 'apiVersion' => about.api, 'kind' => kind, 'metadata' => identity }
        .merge(fields(keys)) { |_, own, more| own.merge(more) }
    end

    def attributes(keys)
      kind == 'Widget' ? { 'content' => document(keys) } : fields(keys)
    end

    def to_s
      "#{kind}:#{'space/' if space}#{@label}"
    end

    private

    def about
      KINDS.fetch(kind)
    end
  end
end
