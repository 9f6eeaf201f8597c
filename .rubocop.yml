AllCops:
  # Puppet Server 7 loads the module under a JRuby that knows Ruby 2.6.
  TargetRubyVersion: 2.6
  NewCops: enable
  SuggestExtensions: false
  Exclude: ['.lab/**/*', 'target/**/*', 'pkg/**/*']

Layout/LineLength:
  # Generated: puppet-strings reads only whole literals.
  Exclude: ['lib/puppet/type/*.rb', 'lib/puppet/provider/**/*.rb']

Naming/HeredocDelimiterNaming:
  Enabled: false

Style/ClassAndModuleChildren:
  # Puppet defines the enclosing modules.
  Exclude: ['lib/puppet/**/*.rb']

Style/TrailingCommaInArguments:
  EnforcedStyleForMultiline: comma
Style/TrailingCommaInArrayLiteral:
  EnforcedStyleForMultiline: comma
Style/TrailingCommaInHashLiteral:
  EnforcedStyleForMultiline: comma

Metrics/AbcSize:
  Max: 32
Metrics/CyclomaticComplexity:
  Max: 10
Metrics/PerceivedComplexity:
  Max: 10
Metrics/MethodLength:
  Max: 20
Metrics/ClassLength:
  Max: 150
Metrics/BlockLength:
  # A Puppet function is one block, as a class would be.
  Exclude: ['spec/**/*', 'lib/puppet/functions/**/*']
