"""Every private part of ms-swift 4.6 and its dependencies that this package overrides, replaces or calls.

Each has its parameters, or None if it is a value. Before ms-swift's pin moves, `tests/swift/test_private.py` says which
of these have changed. It also fails on a private name that this package uses and this table lacks.
"""

HOOKS: dict[str, dict[str, str | None]] = {
    "swift.rlhf_trainers:GRPOTrainer": {
        "_collect_state_dict_for_vllm": "parameter_group parameter_group_no_lora",
        "_compute_loss_and_metrics": "model model_inputs grpo_batch",
        "_compute_rewards_per_func": "samples",
        "_fast_infer": "samples",
        "_get_learning_rate": "",
        "_get_per_token_logps_and_entropies": "model model_inputs grpo_batch compute_entropy origin_data",
        "_infer_single_or_multi_turn": "samples request_config is_global_inputs",
        "_is_fsdp2": None,
        "_maybe_log_save_evaluate": "tr_loss args kwargs",
        "_metrics": None,
        "_move_adapter_to_vllm": "",
        "_move_model_to_vllm": "skip_async_check",
        "_prepare_resample_data_iterator": "",
        "_prepare_scheduler": "",
        "_prepare_vllm": "",
        "_save_checkpoint": "args kwargs",
        "_sync_ref_model_weights": "alpha",
        "_undo_gradient_accumulation_scaling": "loss",
        "_update_metrics": "metrics_data",
        "split_batches": "",
    },
    "swift.infer_engine:GRPOVllmEngine": {
        "_add_request": "inputs generation_config request_id adapter_request",
        "_add_stop_words": "generation_config request_config",
        "_get_grpo_lora_request": "adapter_request",
        "_get_grpo_lora_request_async": "adapter_request",
        "_get_stop_token_ids": "stop_words",
        "_prepare_generation_config": "request_config",
    },
    "swift.pipelines.infer.rollout:SwiftRolloutDeploy": {
        "_register_rl_rollout_app": "",
        "_require_api_key": "",
        "init_communicator": "request",
    },
    "swift.pipelines.infer.rollout": {"broadcast_tensor_for_vllm_weight_sync": "communicator tensor src"},
    "swift.rlhf_trainers.vllm_client": {"_broadcast_tensors_for_vllm_weight_sync": "communicator tensors"},
    "swift.template:Template": {"_tokenize": "context kwargs"},
    "swift.arguments:RolloutArguments": {"_check_device_count": ""},
    "swift.dataset:AutoPreprocessor": {"_get_preprocessor": "dataset"},
    "swift.utils.utils": {"_patch_get_type_hints": ""},
    "accelerate.state:GradientState": {"_set_sync_gradients": "sync_gradients"},
    "deepspeed.runtime.zero.stage3:DeepSpeedZeroOptimizer_Stage3": {"parameter_offload": None},
    "deepspeed.runtime.zero.partitioned_param_coordinator:PartitionedParameterCoordinator": {"reset_step": ""},
    "transformers:PreTrainedConfig": {"_attn_implementation": None},
}
