# frozen_string_literal: true

require 'shellwords'

RSpec.describe 'the tutorial' do
  let(:node) { Kubelet.instance }
  let(:ceph) { node.ceph }
  # This lab has no scheduler, pod network or registry.
  let(:page) do
    File.read(File.join(Lab::ROOT, 'docs/tutorial.md'))
        .gsub('ceph-a:6789', ceph.monitor).gsub(/(?<=['=\[ ])kube\b/, 'tutorial')
        .sub("'restartPolicy'", "'nodeName' => 'node', 'hostNetwork' => true, 'enableServiceLinks' => false, \\0")
        .sub("'busybox:1'", "'lab.invalid/busybox:1', 'imagePullPolicy' => 'Never'")
  end

  before do
    environment.update('KUBECONFIG' => node.cluster.file('kubeconfig'), 'CEPH_CONF' => ceph.file('ceph.conf'))
    node.clear
  end

  after { |example| warn node.report if example.exception }

  # Does what the blocks under a numbered heading say, and expects the output that they show.
  def follow(step)
    page[/^## #{step}\. .*?^## /m].scan(/^```(\w+)\n(.*?)^```/m) do |language, text|
      case language
      when 'puppet' then write_file(text[/\A# (\S+)/, 1], text)
      when 'diff' then edit('volume.pp', text.lines)
      when 'console' then text.split(/^# /).drop(1).each { |session| run_session(*session.lines(chomp: true)) }
      end
    end
  end

  def edit(name, diff)
    before, after = [/\A\+/, /\A-/].map { |other| diff.grep_v(other).map { |line| line[1..] }.join }
    write_file(name, File.read(File.join(home, name)).sub(before, after))
  end

  def output_of(program, *arguments)
    case program
    when 'puppet' then puppet(*arguments).output
    when 'kubectl' then node.cluster.kubectl(*arguments)
    # As in a terminal.
    when 'tautline' then tautline(*arguments, '--output', 'table').output
    end
  end

  def run_session(command, *shown)
    output = output_of(*command.shellsplit)
    expect(output).to include(*shown), "#{command}:\n#{output}"
    expect(output).not_to match(/^Error: (?!Facter)/) unless shown.join.include?('refusing')
  end

  def image
    node.settled('tutorial/notes')
  end

  it 'takes a Ceph with no pool to a pod with data, and keeps that through growing, retiring and restoring' do
    follow(1)
    expect(puppet('apply', '--detailed-exitcodes', 'volume.pp').status).to eq(0)
    follow(2)
    expect(Ext4.read(image, 'greeting')).to eq("hello\n")
    (3..5).each { |step| follow(step) }
    expect(ceph.query('snap', 'ls', 'tutorial/notes')).to match([include('name' => 'first', 'size' => 128 << 20)])
    follow(6)
    expect([ceph.query('ls', 'tutorial'), node.cluster.get('/api/v1/persistentvolumes/notes')]).to eq([[], nil])
    follow(7)
    expect(Ext4.read(image, 'greeting')).to eq("hello\n")
  end
end
