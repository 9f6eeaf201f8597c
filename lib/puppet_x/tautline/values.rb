# frozen_string_literal: true

module PuppetX
  module Tautline
    # Puppet's values as the JSON data that the executable reads.
    module Values
      SENSITIVE = Puppet::Pops::Types::PSensitiveType::Sensitive

      module_function

      # @yieldparam deferred [#resolve] each Deferred value that Puppet has left unresolved
      # @yieldreturn [Object] its value, or what stands in for it
      # @return [Object]
      def encode(value, &resolve)
        case value
        when Hash then value.to_h { |key, entry| [text(key.to_s), encode(entry, &resolve)] }
        when Array then value.map { |item| encode(item, &resolve) }
        when SENSITIVE then { '__ptype' => 'Sensitive', '__pvalue' => encode(value.unwrap, &resolve) }
        when nil, true, false, Numeric then value
        else deferred?(value) ? encode(yield(value), &resolve) : text(value.to_s)
        end
      end

      # @return [Boolean] whether the value holds, or may come to hold, anything Sensitive
      def secret?(value)
        case value
        when Hash then secret?(value.values)
        when Array then value.any? { |item| secret?(item) }
        else value.is_a?(SENSITIVE) || deferred?(value)
        end
      end

      # Puppet before 7.17 has no such class, and resolves everything up front.
      def deferred?(value)
        value.class.name == 'Puppet::Pops::Evaluator::DeferredValue' # rubocop:disable Style/ClassEqualityComparison
      end

      def text(string)
        string = string.dup.force_encoding(Encoding::UTF_8) unless string.encoding == Encoding::UTF_8
        return string if string.valid_encoding?

        raise Puppet::Error, 'A value holds bytes that are not UTF-8 text. Encode binary data as base64.'
      end
    end
  end
end
