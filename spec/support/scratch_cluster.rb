# frozen_string_literal: true

# A cluster for the including group alone, for specs that look at everything, purge it, or leave much behind.
RSpec.shared_context 'with a cluster of its own' do
  attr_reader :cluster

  before(:context) { @cluster = Cluster.new(Lab.start('kube-up')) }
  after(:context) { system(File.join(Lab::ROOT, 'scripts/lab/down'), @cluster.file('')) if @cluster }
end
