# frozen_string_literal: true

# Writes resources down as Terraform and Pulumi do. Each is a hash with `type`, Terraform's `values`, and the
# `sensitive` ones' names. Their shape is that of the real Terraform's files in spec/fixtures/terraform. Pulumi's
# follows its documentation.
module States
  SECRET = { '4dabf18193072939515e22adb298388d': '1b47061264138c4ac30d75fd1eb44270' }.freeze
  # The attributes whose keys are the user's.
  MAPS = %i[parameters secrets context segments protected_settings].freeze
  PLURALS = { capability: :capabilities, constraint: :constraints, topology: :topologies, data_disk: :data_disks,
              tag: :tags, marketplace_image: :marketplace_images, network_interface: :network_interfaces,
              update_state: :update_states, attach_data_disk: :attach_data_disks, delete: :deletes }.freeze
  # The blocks that Pulumi takes out of their list.
  SINGLE = %i[mount_options topology_request required preferred strategy vm_sizes image login network].freeze

  module_function

  def all(resources)
    { 'terraform.tfstate' => state_file(resources), 'show.json' => show(resources), 'stack.json' => pulumi(resources) }
  end

  def state_file(resources)
    stored = resources.each_with_index.map do |resource, index|
      marks = resource.fetch(:sensitive, []).map { |name| [{ type: 'get_attr', value: name }] }
      { module: 'module.a.module.b', mode: 'managed', type: resource[:type], name: 'it', provider: 'provider["x/y"]',
        instances: [{ index_key: index, attributes: resource[:values], sensitive_attributes: marks }] }
    end
    { version: 4, terraform_version: '1.15.5', lineage: 'l', resources: stored }
  end

  def show(resources)
    shown = resources.each_with_index.map do |resource, index|
      { address: "module.a.module.b.#{resource[:type]}.it[#{index}]", mode: 'managed', **resource.slice(:type, :values),
        sensitive_values: resource.fetch(:sensitive, []).to_h { |name| [name, true] } }
    end
    { format_version: '1.0', values: { root_module: { child_modules: [{ child_modules: [{ resources: shown }] }] } } }
  end

  def pulumi(resources, encrypted: false)
    exported = resources.each_with_index.map do |resource, index|
      package, *words = resource[:type].split('_')
      type = "#{package}:index/it:#{words.map(&:capitalize).join}"
      outputs = camel(resource[:values])
      resource.fetch(:sensitive, []).each { |name| outputs[name] = secret(outputs[name], encrypted) }
      { urn: "urn:pulumi:dev::shop::#{type}::it-#{index}", custom: true, type: type, id: resource[:values][:id],
        inputs: { __defaults: [] }, outputs: outputs.merge(__meta: '{}'),
        provider: "urn:pulumi:dev::shop::pulumi:providers:#{package}::default_2_5_0::1" }
    end
    { version: 3, deployment: { resources: [{ urn: 'stack', custom: false, type: 'pulumi:pulumi:Stack' }, *exported] } }
  end

  def secret(value, encrypted)
    SECRET.merge(encrypted ? { ciphertext: 'v1:AAAA' } : { plaintext: JSON.generate(value) })
  end

  def camel(value)
    return value.map { |item| camel(item) } if value.is_a?(Array)
    return value unless value.is_a?(Hash)

    value.to_h do |key, entry|
      entry = camel(SINGLE.include?(key) ? entry.first : entry) unless MAPS.include?(key)
      [PLURALS.fetch(key, key).to_s.gsub(/_(.)/) { Regexp.last_match(1).upcase }.to_sym, entry]
    end
  end
end
