global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: xchain
    authorization:
      credentials_file: /run/secrets/sync_api_key
    static_configs:
      - targets: ["serve:3006"]
