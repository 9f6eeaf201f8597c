# frozen_string_literal: true

require 'time'

# Lets eight days pass for an object, by moving back every annotation that is a time, whatever its name.
module Backdating
  TIME = /\A\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)\z/.freeze
  SECONDS = 8 * 24 * 60 * 60

  def self.age(cluster, path)
    metadata = cluster.get(path)&.fetch('metadata') or return
    times = metadata.fetch('annotations', {}).select { |_, value| TIME.match?(value) }
    return if times.empty?

    aged = times.transform_values { |time| (Time.iso8601(time) - SECONDS).utc.iso8601 }
    cluster.patch(path, metadata: { annotations: aged })
    # Time passing doesn't change who wrote a field.
    cluster.patch(path, metadata: metadata.slice('managedFields'))
  end
end
