AllCops:
  TargetRubyVersion: 3.1
  NewCops: enable
  SuggestExtensions: false

Layout/LineLength:
  Max: 110

Style/StringLiterals:
  EnforcedStyle: double_quotes

# Length is for reviewers to judge.
Metrics:
  Enabled: false
