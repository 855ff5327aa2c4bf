"""All that the pack uses of ComfyUI, by module. tests/test_contract.py keeps the list whole."""

import pkgutil

NEEDED = {
    "comfy.latent_formats": "LatentFormat.process_in LatentFormat.process_out LatentFormat.latent_dimensions "
    "LatentFormat.taesd_decoder_name",
    "comfy.model_management": "get_total_memory extra_reserved_memory minimum_inference_memory get_torch_device "
    "load_models_gpu vae_offload_device throw_exception_if_processing_interrupted",
    "comfy.model_patcher": "ModelPatcher.add_wrapper_with_key ModelPatcher.get_wrappers ModelPatcher.partially_load "
    "ModelPatcher.remove_wrappers_with_key ModelPatcher.set_additional_models ModelPatcher.get_model_object",
    "comfy.model_sampling": "CONST EPS IMG_TO_IMG ModelSamplingDiscrete.set_sigmas ModelSamplingDiscreteFlow",
    "comfy.patcher_extension": "WrapperExecutor add_wrapper_with_key WrappersMP.OUTER_SAMPLE WrappersMP.SAMPLER_SAMPLE "
    "WrappersMP.PREDICT_NOISE WrappersMP.CALC_COND_BATCH WrappersMP.PREPARE_SAMPLING",
    "comfy.sampler_helpers": "convert_cond",
    "comfy.samplers": "CFGGuider KSampler.SCHEDULERS",
    "comfy.sd": "VAE.encode VAE.decode VAE.spacial_compression_encode VAE.temporal_compression_decode "
    "VAE.vae_encode_crop_pixels",
    "comfy.taesd.taesd": "TAESD",
    "comfy.utils": "ProgressBar",
    "comfy_api.latest": "ComfyExtension io.ComfyNode io.Custom io.MultiType io.NodeOutput io.Schema",
    "folder_paths": "add_model_folder_path get_filename_list get_folder_paths models_dir recursive_search",
    "nodes": "VAELoader.load_vae common_ksampler",
}
# Only newer hosts have these, and only they need them heeded.
OPTIONAL = {"comfy.model_management": "in_training", "comfy.model_sampling": "IMG_TO_IMG_FLOW"}


def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except ImportError, AttributeError:
        return False
    return True


def check_host() -> None:
    """The host logs what an entry point raises, and starts without that pack."""
    names = [f"{module}:{name}" for module, names in NEEDED.items() for name in names.split()]
    if missing := [name.replace(":", ".") for name in names if not _exists(name)]:
        raise RuntimeError(
            f"FlowChef is not loaded, because this ComfyUI has no {', '.join(missing[:3])}. "
            "Update both; ComfyUI must be 0.3.75 or newer."
        )
