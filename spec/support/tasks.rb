# frozen_string_literal: true

# Bolt's side of a task's contract: a JSON object on stdin, and one on stdout.
module Tasks
  def task(task_name, env: {}, **parameters)
    metadata = JSON.parse(File.read(File.join(Lab::ROOT, "tasks/#{task_name}.json")))
    if parameters.any?
      expect(metadata['parameters'].keys).to include(*parameters.keys.map(&:to_s).grep_v(/\A_|unknown/))
    end
    script = File.join(Lab::ROOT, 'tasks', metadata['implementations'].first['name'])
    result = run_command(script, stdin: JSON.generate(parameters.merge(_task: "tautline::#{task_name}")), env: env)
    result.json.tap { |answer| expect(result.status).to eq(answer.key?('_error') ? 1 : 0) }
  end

  def error(kind, message)
    include('_error' => include('kind' => "tautline/#{kind}", 'msg' => include(message)))
  end
end
