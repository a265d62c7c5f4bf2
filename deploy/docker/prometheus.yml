global:
  scrape_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: apportion
    authorization:
      credentials_file: /token/token
    static_configs:
      - targets: ["coordinator-1:7451", "coordinator-2:7451"]
