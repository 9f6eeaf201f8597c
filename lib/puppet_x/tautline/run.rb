# frozen_string_literal: true

module PuppetX
  module Tautline
    # One catalog's resources. The executable is told of them all at once, so that it can read them
    # in batches, order them, and keep purge away from them.
    class Run
      class << self
        # @param catalog [Puppet::Resource::Catalog, nil]
        # @return [Run]
        def of(catalog)
          @current = new(catalog) unless @current && @current.catalog.equal?(catalog)
          @current
        end

        # @return [void]
        def finish
          @current = nil
          Child.stop
        end
      end

      # @return [Puppet::Resource::Catalog, nil]
      attr_reader :catalog
      # @return [Memory]
      attr_reader :memory

      # @param catalog [Puppet::Resource::Catalog, nil]
      def initialize(catalog)
        @catalog = catalog
        @files = Files.new(catalog)
        @memory = Memory.new
        @progress = Progress.new
        @postponed = []
      end

      # @param resource [Puppet::Type]
      # @return [Array<Puppet::Type>] what it autorequires
      def prerequisites(resource)
        @unordered ||= order.nil?
        return @files.settings + [gate] if @unordered

        @files.settings + order.fetch(resource, []) + (preferred.key?(resource) ? [gate] : [])
      end

      # Puts a resource after the executable and, unless that would close a cycle, the settings files.
      #
      # @param resource [Puppet::Type] of any type
      # @return [Puppet::Type] what it must autorequire for that
      def postpone(resource)
        @postponed << [resource, @files.settings]
        gate
      end

      # @param resource [Puppet::Type]
      # @return [Report] what would change
      def plan(resource)
        known = session
        declaration = entry(resource, resource.desired)
        # Only now, so that a failure above loses no status.
        recent = @progress.advance
        files = unwritten(recent || [])
        files = with_planned_settings(files) if resource.noop?
        known.plan(declaration, noop: resource.noop? == true, stale: others_acted?(recent), **files)
      rescue Puppet::Error => e
        Report.failure(e.message)
      end

      # @return [Session] one that knows the whole catalog
      # @raise [Puppet::Error] if the executable can't be used
      def session
        child = Child.current
        return @session if @session&.child.equal?(child)

        @resources = catalog ? catalog.resources.grep(Resource) : []
        @session = Session.new(child, @resources.map { |resource| early_entry(resource) }, memory)
      end

      private

      # @return [Hash{Puppet::Type => Array<Puppet::Type>}, nil] each resource's prerequisites, or nil
      #   if the executable can't be used. Each resource then reports why.
      def order
        @order ||= by_second(session.order, session.files)
      rescue Puppet::Error
        nil
      end

      # The preferred order. As autorequires, these edges could close a cycle through other modules'
      # resources, so the gate adds them later, where they close none.
      #
      # @return [Hash{Puppet::Type => Array<Puppet::Type>}]
      def preferred
        @preferred ||= by_second(session.preferred, session.preferred_files)
      end

      def by_second(order, files)
        pairs = order.map { |ids| @resources.values_at(*ids) } +
                files.flat_map { |id, path| @files.at(path).product([@resources[id]]) }
        pairs.each_with_object({}.compare_by_identity) do |(first, second), before|
          (before[second] ||= []) << first
        end
      end

      # Only the executable knows the order, and this run may be the one that installs or upgrades
      # it. Every resource then requires a gate: an empty vertex, like those that Puppet puts around a
      # class. It joins the graph last, so Puppet reaches it when nothing else can run. Puppet then
      # calls `eval_generate`, its hook for extending the graph during a run.
      #
      # @return [Puppet::Type]
      def gate
        add_edges = method(:add_late_edges)
        @gate ||= Puppet::Type.type(:whit).new(name: 'the tautline executable', catalog: catalog).tap do |gate|
          gate.define_singleton_method(:eval_generate) do
            add_edges.call
            []
          end
        end
      end

      # Like an autorequire, an edge gives way to the manifest's own order.
      def add_late_edges
        graph = catalog.relationship_graph
        ((order ? [*order, *preferred] : []) + @postponed).each do |resource, prerequisites|
          prerequisites.each do |first|
            next if graph.edge?(first, resource) || graph.path_between(resource, first)

            graph.add_relationship(first, resource)
          end
        end
        graph.clear_blockers
      end

      # The declaration at the start of the run. Its Deferred values are only marked, since they may depend
      # on resources that are yet to be applied.
      def early_entry(resource)
        partial = false
        attributes = resource.declaration_with_noop do
          partial = true
          { '__ptype' => 'Deferred' }
        end
        entry(resource, attributes).merge(partial: partial)
      rescue Puppet::Error
        entry(resource, {}).merge(partial: true)
      end

      def entry(resource, attributes)
        { type: resource.type.to_s, title: resource.title, attributes: attributes, purge: resource.purging? == true,
          partial: false, part_of: whole(resource) }.compact
      end

      # @return [String, nil] the defined type of this module that declares the resource
      def whole(resource)
        container = catalog && resource.parent&.ref
        container if container&.start_with?('Tautline::')
      end

      # @return [Hash{Symbol => Array<String>}] the fields of a plan that name the Files not yet in sync
      def unwritten(recent)
        @unwritten ||= { unwritten_sources: sources, unwritten_settings: @files.settings }
                       .transform_values { |files| Unwritten.new(files, @progress) }
        @unwritten.transform_values { |files| files.refs(recent) }.reject { |_, refs| refs.empty? }
      end

      # Noop doesn't write `tautline.yaml`, so its content goes along with the plan.
      def with_planned_settings(fields)
        file = @files.targets
        text = file && @unwritten[:unwritten_settings].content(file)
        text ? fields.merge(settings: text, unwritten_settings: fields[:unwritten_settings] - [file.ref]) : fields
      end

      def sources
        paths = session.files.select { |id, _| @resources[id].type == :tautline_bundle }.map(&:last)
        paths.uniq.flat_map { |path| @files.at(path) }
      end

      # @return [Boolean] whether another module's resource may have changed a server
      def others_acted?(recent)
        recent.nil? || recent.any? { |it| (it.changed || it.failed || it.restarted) && foreign?(it) }
      end

      # A whit, Puppet's marker at the start or end of a container, only passes events along.
      def foreign?(status)
        status.resource_type != 'Whit' && !catalog&.resource(status.resource).is_a?(Resource)
      end
    end
  end
end
