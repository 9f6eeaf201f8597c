# frozen_string_literal: true

RSpec.describe 'the Spot client' do
  include_context 'with a fake Spot'

  let(:token) { FakeSpot::TOKEN }

  def account_used(*arguments, **options)
    calls = spot.during { expect(tautline('get', type, *arguments, 'db', **options)).to exit_with(0) }
    calls.first.query['accountId']
  end

  describe 'credentials' do
    let(:no_variables) { { 'SPOTINST_TOKEN' => nil, 'SPOTINST_ACCOUNT' => nil } }
    let(:profiles) { "[default]\r\ntoken = \"#{token}\" # ours\r\naccount = act-1\r\n[prod]\r\naccount = act-2\r\n" }

    it 'takes the variables first, then the file and its profiles' do
      write_file('.spotinst/credentials', "\uFEFF#{profiles}".encode('UTF-16LE'))
      expect(account_used).to eq(FakeSpot::ACCOUNT)
      expect(account_used(env: no_variables)).to eq('act-1')
      expect(account_used(env: no_variables.merge('SPOTINST_CREDENTIALS_PROFILE' => 'prod'))).to eq('act-2')
      json = write_file('other.json', JSON.generate(token: token, account: 'act-3'))
      expect(account_used(env: no_variables.merge('SPOTINST_CREDENTIALS_FILE' => json))).to eq('act-3')
    end

    it "reads the YAML and the variables of Spot's Python client" do
      yaml = ->(default, prod) { YAML.dump('default' => default, 'prod' => prod) }
      ours = { 'token' => token, 'account' => 'act-1' }
      theirs = { 'token' => 'other', 'account' => 'act-2' }
      write_file('.spotinst/credentials', yaml.call(ours, theirs))
      expect(account_used(env: no_variables)).to eq('act-1')
      file = write_file('shared', yaml.call(theirs, ours.merge('account' => 'act-3')))
      python = no_variables.merge('SPOTINST_SHARED_CREDENTIALS_FILE' => file, 'SPOTINST_PROFILE' => 'prod')
      expect(account_used(env: python)).to eq('act-3')
      expect(tautline('get', type, env: python.merge('SPOTINST_CREDENTIALS_PROFILE' => 'default')))
        .to exit_with(1, 'SPOTINST_CREDENTIALS_PROFILE and SPOTINST_PROFILE differ')
      expect(spot.calls.map(&:token)).to all(eq(token))
    end

    it 'says that no account was sent, when Spot refuses' do
      spot.intercept('GET /', status: 400, body: spot.refusal(400, 'VALIDATION_ERROR', 'Bad request'), times: 2)
      expect(tautline('get', type, 'db', env: { 'SPOTINST_ACCOUNT' => nil })).to exit_with(1, 'set SPOTINST_ACCOUNT')
      expect(tautline('get', type, 'db')).to exit_with(1, 'Bad request').without('SPOTINST_ACCOUNT')
    end

    it 'mixes the variables with the file only when asked to' do
      write_file('.spotinst/credentials', profiles)
      merging = { 'SPOTINST_FEATURE_FLAGS' => 'MergeCredentialsChain=true' }
      expect(account_used(env: { 'SPOTINST_ACCOUNT' => nil })).to be_nil
      expect(account_used(env: merging.merge('SPOTINST_ACCOUNT' => nil))).to eq('act-1')
      expect(account_used(env: merging.merge('SPOTINST_TOKEN' => nil))).to eq(FakeSpot::ACCOUNT)
      expect(tautline('get', type, env: { 'SPOTINST_TOKEN' => nil })).to exit_with(1, 'SPOTINST_ACCOUNT is not the')
    end

    it 'reads each kind of target, none of which borrows from the environment' do
      write_file('token', "#{token}\n")
      write_file('profiles', profiles)
      write_targets(inline: { spot: { token: token } }, filed: { spot: { token_file: 'token', account: 'act-4' } },
                    profiled: { spot: { credentials_file: 'profiles', profile: 'prod' } },
                    bare: { spot: { account: 'act-5' } }, both: { spot: { token: token, token_file: 'token' } })
      expect(%w[inline filed profiled].map { |name| account_used('--target', name) }).to eq([nil, 'act-4', 'act-2'])
      expect(tautline('get', type, '--target', 'bare')).to exit_with(1, 'has no token')
      expect(tautline('get', type, '--target', 'both')).to exit_with(1, 'several sources of a token')
    end

    it "prefers a target's url to TAUTLINE_SPOT_URL" do
      write_targets(default: { spot: { url: spot.url } })
      expect(account_used(env: { 'TAUTLINE_SPOT_URL' => "http://#{Lab.dead_address}" })).to eq(FakeSpot::ACCOUNT)
    end

    it 'sends the token in clear text only to loopback' do
      remote = { 'TAUTLINE_SPOT_URL' => spot.url.sub('127.0.0.1', '0.0.0.0') }
      expect(tautline('get', type, env: remote)).to exit_with(1, 'TAUTLINE_SPOT_URL', 'in clear text', 'https://')
    end

    it 'says what is missing or wrong, and shows no token' do
      expect(tautline('get', type, env: no_variables)).to exit_with(1, 'found no credentials', 'SPOTINST_TOKEN')
      refused = tautline('get', type, env: { 'SPOTINST_TOKEN' => 'marker-token' })
      expect(refused).to exit_with(1, '401', 'the token from SPOTINST_TOKEN')
      expect(refused.output).not_to include('marker')
    end
  end

  describe 'replies' do
    let!(:node) { add_node }

    it "carries Spot's code, message and request ID" do
      spot.intercept('PUT /ID', status: 400, body: spot.refusal(400, 'VALIDATION_ERROR', 'Too long'))
      expect(apply_node(description: 'x')).to exit_with(4, 'VALIDATION_ERROR: Too long (request req-0)')
    end

    it 'takes only the not-found codes and an empty answer for absence' do
      gone = %w[STATEFUL_NODE_DOES_NOT_EXIST GROUP_DOESNT_EXIST].map { |code| [400, spot.refusal(400, code, '')] }
      [*gone, [200, { response: { items: [] } }]].each do |status, body|
        spot.intercept('GET /ID', status: status, body: body)
        expect(tautline('get', type, node.id).json.first).to include('ensure' => 'absent')
      end
    end

    ['GET /', 'GET /ID/status'].each do |route|
      it "creates nothing when #{route} fails in any other way" do
        [[400, spot.refusal(400, 'ACCOUNT_DOES_NOT_EXIST', '')], [403, ''], [404, '<html>'], [200, '<html>'],
         [500, spot.refusal(500, 'GROUP_DOESNT_EXIST', '')], [200, { response: {} }],
         [200, { response: { items: [{}] } }],
         [200, { response: { items: [], errors: [{ code: 'X' }] } }]].each do |status, body|
          spot.intercept(route, status: status, body: body)
          expect(apply_node(essentials)).to exit_with(4, 'GET /azure/compute/statefulNode')
        end
        expect(sent).to be_empty
      end
    end

    it 'sends a write again after 429, unless the limit lasts too long' do
      limited = { status: 429, body: { response: { data: 'Too many requests' } } }
      spot.intercept('PUT /ID', headers: { 'X-RateLimit-Reset' => '0' }, times: 2, **limited)
      converge_node(description: 'x')
      expect(sent.size).to eq(3)
      spot.intercept('PUT /ID', headers: { 'X-RateLimit-Reset' => '3600' }, **limited)
      expect(apply_node(description: 'y')).to exit_with(4, 'Too many requests')
      expect(sent.size).to eq(4)
    end
  end

  describe 'a secret that only Spot holds' do
    let(:launch) { { customData: ['marker-live'].pack('m0') } }
    let(:quote) { "bad #{launch[:customData]} or marker-live" }
    let(:scrubbed) { 'bad [redacted] or [redacted]' }

    { 'PUT /ID' => { description: 'x' }, 'PUT /ID/state' => { state: 'paused' }, 'GET /ID/status' => {},
      'DELETE /ID' => { ensure: 'absent' } }.each do |route, declared|
      it "stays out of the error of #{route}" do
        add_node(launch: launch, persistence: lasting)
        spot.intercept(route, status: 400, body: spot.refusal(400, 'BAD', quote))
        expect(apply_node(declared)).to exit_with(4, scrubbed)
      end
    end

    it 'stays out of the error of an import, whether or not it is sent back' do
      spot.account.vms['old'] = add_node(name: 'other', launch: launch).configuration
      spot.intercept('POST /import', status: 400, body: spot.refusal(400, 'BAD', quote), times: 2)
      import = { original_vm_name: 'old', resource_group_name: 'rg' }
      [false, true].each do |persists|
        expect(apply_node(import_vms: import, should_persist_os_disk: persists, force: true)).to exit_with(4, scrubbed)
      end
    end

    it "stays out of a node's reasons" do
      add_node(status: 'ERROR', launch: launch).reasons = { errorReason: quote }
      expect([apply_node({}), tautline('get', type)]).to all(exit_with(0, scrubbed))
    end
  end

  describe 'tautline doctor' do
    it 'names the source of the token and the account' do
      result = tautline('doctor')
      expect(result).to exit_with(0, 'SPOTINST_TOKEN', spot.url, FakeSpot::ACCOUNT)
      expect(result.output).not_to include(token)
    end

    it 'names a missing right, and a missing account' do
      spot.intercept('GET /status', status: 403)
      expect(tautline('doctor', env: { 'SPOTINST_ACCOUNT' => nil })).to exit_with(1, 'read the status', 'no account')
    end
  end
end
