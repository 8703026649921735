# For nemo-gym 0.7. `mindgames serve GAME --write-config DIR` puts this where `gym env start` finds it.
mindgames:
  resources_servers:
    mindgames:
      entrypoint: app.py
      domain: games
      command: [mindgames, serve, tetris]

mindgames_tools_agent:
  responses_api_agents:
    simple_agent:
      entrypoint: app.py
      resources_server: {type: resources_servers, name: mindgames}
      model_server: {type: responses_api_models, name: policy_model}
      max_steps: 10

mindgames_gymnasium_agent:
  responses_api_agents:
    gymnasium_agent:
      entrypoint: app.py
      resources_server: {type: resources_servers, name: mindgames}
      model_server: {type: responses_api_models, name: policy_model}
      max_steps: 50

mindgames_tools_environment:
  environment_servers:
    legacy_agent:
      entrypoint: app.py
      agent_server: {type: responses_api_agents, name: mindgames_tools_agent}

mindgames_gymnasium_environment:
  environment_servers:
    legacy_agent:
      entrypoint: app.py
      agent_server: {type: responses_api_agents, name: mindgames_gymnasium_agent}
