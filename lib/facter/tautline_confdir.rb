# frozen_string_literal: true

# On a Puppet Server, $settings::confdir is the server's own.
Facter.add(:tautline_confdir) do
  setcode { Puppet[:confdir] if defined?(Puppet) }
end
