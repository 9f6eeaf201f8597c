# frozen_string_literal: true

class FakeSpot
  # The nodes of one account, and what each route does to them.
  class Account
    ROUTES = {
      'GET /' => :list, 'POST /' => :create, 'GET /status' => :statuses, 'GET /ID' => :read, 'PUT /ID' => :update,
      'DELETE /ID' => :delete, 'GET /ID/status' => :status, 'PUT /ID/state' => :change_state,
      'GET /ID/resources' => :resources, 'PUT /ID/dataDisk/attach' => :attach, 'PUT /ID/dataDisk/detach' => :detach,
      'GET /ID/importConfiguration' => :propose, 'POST /import' => :import, 'GET /import/ID/status' => :import_status
    }.freeze

    # `vms` holds the configuration that is proposed for each Azure VM, by name, and `ids` the next nodes' IDs.
    attr_reader :nodes, :vms, :ids
    # The states that an import goes through, one for each look.
    attr_writer :import_states
    # The status that an imported node ends in.
    attr_writer :imported_status

    def initialize
      @nodes = []
      @vms = {}
      @ids = []
      @imports = {}
      @imported_status = 'ACTIVE'
      @import_states = %w[ImportStart ImportInProgress ImportInProgress ImportFinished]
    end

    # Adds a node behind the client's back. Each is a second younger than the last.
    def add(configuration, status: 'ACTIVE')
      born = (Time.utc(2025) + nodes.size).strftime('%FT%T.%L%z')
      id = ids.shift || format('ssn-%08x', nodes.size + 1)
      Node.new(id, { 'createdAt' => born, **JSON.parse(JSON.generate(configuration)) }, status)
          .tap { |node| nodes << node }
    end

    # The nodes that aren't being deallocated.
    def live
      nodes.reject { |node| node.status.start_with?('DEALLOCAT') }
    end

    # Returns the reply's items, if it has any.
    def handle(call)
      items = send(ROUTES.fetch(call.route) { raise Refusal.new('NO_ROUTE', call.route, status: 404) }, call)
      items if call.route.start_with?('GET', 'POST')
    end

    private

    def node(call)
      nodes.find { |node| node.id == call.id } or raise Refusal.new('STATEFUL_NODE_DOES_NOT_EXIST', 'No such node')
    end

    # The filter is loose, as Spot's may be.
    def list(call)
      nodes.map(&:shown).select { |shown| shown['name'].downcase.include?(call.query['name'].to_s.downcase) }
    end

    def statuses(_call)
      nodes.map(&:report)
    end

    def create(call)
      [add(call.body.fetch('statefulNode'), status: 'RESUMING').then_becomes('RESUMING', 'ACTIVE').shown]
    end

    def read(call)
      [node(call).shown]
    end

    def update(call)
      node(call).update(call.body.fetch('statefulNode'))
    end

    def delete(call)
      node(call).deallocate
    end

    def status(call)
      [node(call).report]
    end

    def change_state(call)
      node(call).act(call.body.fetch('state'))
    end

    def resources(call)
      [node(call).resources]
    end

    def attach(call)
      node(call).attach(call.body)
    end

    def detach(call)
      node(call).detach(call.body)
    end

    def propose(call)
      [vms.fetch(call.id) { raise Refusal.new('VM_NOT_FOUND', "No VM #{call.id}") }]
    end

    def import(call)
      request = call.body.fetch('statefulNodeImport')
      Node.check_locks(request.fetch('node'), request.dig('node', 'persistence'))
      node = add(request['node'], status: 'IMPORTING').then_becomes('IMPORTING', @imported_status)
      id = node.id.sub('ssn', 'sin')
      @imports[id] = @import_states.map { |state| { statefulImportId: id, statefulNodeId: node.id, state: state } }
      [request.merge('statefulImportId' => id, 'node' => node.shown)]
    end

    def import_status(call)
      reports = @imports.fetch(call.id)
      [reports.size > 1 ? reports.shift : reports.first]
    end
  end
end
