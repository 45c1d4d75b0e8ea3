apiVersion: 1
providers:
  - { name: xchain, type: file, options: { path: /etc/grafana/dashboards } }
