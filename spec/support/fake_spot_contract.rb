# frozen_string_literal: true

class FakeSpot
  # Checks request bodies against Spot's OpenAPI document, when SPOT_OPENAPI names it. Unknown keys
  # count as violations, although the document allows them, so that a misspelt one is caught.
  module Contract
    SCHEMAS = {
      'POST /' => 'createStatefulNode', 'PUT /ID' => 'updateStatefulNode', 'DELETE /ID' => 'deleteStatefulNode',
      'PUT /ID/state' => 'changeStateOfStatefulNode', 'POST /import' => 'importVm',
      'PUT /ID/dataDisk/attach' => 'attachDataDiskToStatefulNode',
      'PUT /ID/dataDisk/detach' => 'detachDataDiskFromStatefulNode'
    }.freeze
    # Spot's SDK sends these, though the document lacks them.
    UNDOCUMENTED = [%w[fallbackToOd vmAdmins], %w[fallbackToOd interruptionToleration], %w[minStorage maxStorage],
                    %w[resourceGroupName subscriptionId]].freeze
    # The document requires these, though its own descriptions forbid them on Linux and on import.
    OPTIONAL = Hash.new(%w[certificateStore]).merge('POST /import' => %w[certificateStore image network]).freeze

    # An update holds only some of the blocks that these require.
    CONTAINERS = [%w[os vmSizes launchSpecification], %w[image network]].freeze

    class << self
      def violations(call)
        return [] unless ENV.key?('SPOT_OPENAPI') && SCHEMAS.key?(call.route)

        require 'json-schema'
        partial = call.route == 'PUT /ID'
        schema = adapt(schemas.fetch(SCHEMAS[call.route]), OPTIONAL[call.route], partial)
        JSON::Validator.fully_validate(schema, partial ? without_nulls(call.body) : call.body, version: :draft4)
      end

      private

      def schemas
        @schemas ||= JSON.parse(File.read(ENV.fetch('SPOT_OPENAPI'))).dig('components', 'schemas')
      end

      def adapt(schema, optional, partial)
        schema = schemas.fetch(File.basename(schema['$ref'])) while schema.key?('$ref')
        return schema.merge('items' => adapt(schema['items'], optional, false)) if schema.key?('items')
        return schema unless schema['properties']&.any?

        properties = schema['properties'].transform_values { |inner| adapt(inner, optional, partial) }
        UNDOCUMENTED.each { |neighbour, key| properties[key] = {} if properties.key?(neighbour) }
        required = partial && CONTAINERS.include?(schema['required']) ? [] : Array(schema['required']) - optional
        schema.merge('properties' => properties, 'required' => required, 'additionalProperties' => false)
      end

      def without_nulls(value)
        value.is_a?(Hash) ? value.compact.transform_values { |inner| without_nulls(inner) } : value
      end
    end
  end
end
