# frozen_string_literal: true

require 'json'

# The content of `tautline.yaml`, as JSON, in which no text can be misread.
#
# @api private
Puppet::Functions.create_function(:'tautline::config') do
  # @param targets Any part may be Sensitive or Deferred.
  # @param owner The name of the node's catalog.
  # @return Deferred if any part is.
  dispatch :config do
    param 'Variant[Hash, Sensitive[Hash]]', :targets
    optional_param 'Optional[String]', :owner
    return_type 'Variant[Sensitive[String], Deferred]'
  end

  def config(targets, owner = nil)
    deferred = Puppet::Pops::Types::TypeFactory.deferred
    plain = catch(:deferred) { unwrap(targets, deferred) }
    return deferred.create('tautline::config', [targets, *owner]) unless plain

    Puppet::Pops::Types::PSensitiveType::Sensitive.new("#{JSON.pretty_generate({ owner: owner,
                                                                                 targets: plain }.compact)}\n")
  end

  def unwrap(value, deferred)
    case value
    when Hash then value.transform_values { |entry| unwrap(entry, deferred) }
    when Puppet::Pops::Types::PSensitiveType::Sensitive then unwrap(value.unwrap, deferred)
    else deferred.instance?(value) ? throw(:deferred) : value
    end
  end
end
