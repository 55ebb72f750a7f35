"""An op's class and short name, from the names that libraries give their kernels and operators."""

import pytest

from kprof.errors import KprofError
from kprof.traces.kernel_names import short_name
from kprof.traces.op_classes import op_class, user_rules

NAMES = {
    "gemm": """
        aten::addmm
        aten::_weight_int4pack_mm
        _C::cutlass_scaled_mm
        triton_red_fused__to_copy_mean_mm_mul_rsqrt_3
        nvjet_tst_64x64_64x16_2x1_2cta_v_bz_bias_TNT
        sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute_segment_k_off
        void cublasLt::splitKreduce_kernel<32, 16, int, float>(cublasLt::cublasSplitKParams<float>)
        std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, float>(float)
        void cutlass::Kernel2<cutlass_80_wmma_tensorop_bf16_s161616gemm_bf16_16x16_128x2_tn_align8>(Params)
        void cutlass::device_kernel<vllm::enable_sm90_or_later<cutlass::gemm::kernel::GemmUniversal<int>>>(P)
        _ZN7cutlass13device_kernelINS_4gemm6kernel13GemmUniversalIN4cute5tupleIJiiiiEEEEEEEvNT_6ParamsE
        void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, 4096u, (deep_gemm::GemmType)0>(float*)
        void marlin::Marlin<__half, 1125899906843648l, 256, 1>(int4 const*)
        Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x192x64_MI16x16x1_SN
        void ck::kernel_gemm_xdl_cshuffle_v3<ck::GridwiseGemm>(Argument)
        void wvSplitK_hf_sml_<__hip_bfloat16, 64, 2>(int)
        _w8a8_block_fp8_matmul
        _rocm_C::LLMM1
        _lora_shrink_kernel
        quantized::linear_dynamic
        _splitk_reduce_kernel
        ampere_igemm_int8_128x128_ldg4_nn
        onednn::qlinear_pointwise
        void deep_gemm::sm100_fp8_gemm_1d1d_impl<128u, (deep_gemm::GemmType)4>(int*)
        void deep_gemm::fp8_gemm_kernel<4096u, 1536u, deep_gemm::NormalScheduler<4096u>>(int)
        _gemm_a8w8_blockscale_kernel
        MatmulDeviceOperation""",
    "attention": """
        aten::_scaled_dot_product_flash_attention_for_cpu
        cpp_fused_add_arange_cat_cos_index_copy_mul_neg_sin_2
        void flash::flash_fwd_splitkv_kernel<Flash_fwd_kernel_traits<128, 64>>(Flash_fwd_params)
        void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<int>>>(Params)
        kernel_cutlass_kernel_flash_attncuteflash_fwd_sm100FlashAttentionForwardSm100_object_at
        void flashinfer::BatchPrefillWithPagedKVCacheKernel<flashinfer::KernelTraits<1>>(Params)
        void flashinfer::PrefillWithKVCacheKernel<flashinfer::CollectiveMainloop<int>>(Params)
        cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7_64x128x64
        fmhaSm100aKernel_QkvE4m3OBfloat16H64PagedKvCausalP16VarSeqQ128Kv128PersistentContext
        aiter::pa_bf16_noquant_gqa8_1tg_4w
        _fwd_grouped_kernel_stage1
        _paged_decode_split_kernel
        _bmm_chunk_fwd_kernel
        void ssm_scan_f32<128, 16>(float const*)
        gated_delta_net_cuda
        fused_qkvzba_split_reshape_cat_kernel
        fused_sigmoid_gating_delta_rule_update_kernel
        fused_chunk_fwd_kernel
        chunk_dplr_fwd_kernel_h
        chunk_rwkv6_fwd_A_kernel_intra_sub_inter
        prepare_wy_repr_fwd_kernel_chunk64
        seg_la_p_kernel
        _fwd_kernel_stage2_asm
        void deep_gemm::smxx_clean_logits<1u>(int)
        void ck::kernel_batched_gemm_softmax_gemm_xdl_cshuffle_v1<int>(int)
        solve_tril_16x16_kernel
        void vllm::gather_and_maybe_dequant_cache<__nv_bfloat16>(int)
        chunk_kda_fwd_kernel_intra_sub_chunk
        void vllm::concat_and_cache_mla_kernel<__nv_bfloat16>(long const*)
        NLPCreateQKVHeadsDecodeDeviceOperation
        PagedUpdateCacheDeviceOperation""",
    "moe": """
        transformers::grouped_mm_fallback
        fused_moe_kernel
        batched_triton_kernel
        _finalize_matmul
        deepep_permute_triton_kernel
        deepep_post_reorder_triton_kernel
        void deep_gemm::fp8_gemm_kernel<4096u, 7168u, deep_gemm::GroupedWithOffsetScheduler<4096u>>(int)
        void deep_gemm::sm100_fp8_gemm_1d1d_impl<128u, (deep_gemm::GemmType)5>(int*)
        _C::shuffle_rows
        void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, 4096u, (deep_gemm::GemmType)2>(float*)
        void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<GroupProblemShape<int>>>(P)
        bmm_MxE4m3_MxE2m1MxE4m3_Fp32_t128x16x256u2_s3_et128x16
        void marlin_moe_wna16::Marlin<__nv_bfloat16>(int4 const*)
        aiter::fmoe_bf16_blockscaleFp8_g1u1_vs_silu_1tg_32x256
        _topk_forward""",
    "conv": """
        aten::convolution
        triton_tem_fused_convolution_3
        igemm_fwd_gtcx3_nhwc_bf16
        sm80_xmma_fprop_implicit_gemm_indexed_tf32f32_tf32f32_f32_nhwckrsc_nchw
        miopenSp3AsmConv_v30_3_1_gfx9_fp32_f2x3_stride1
        _5x_cudnn_ampere_scudnn_128x64_relu_interior_nn_v1
        ampere_h16816cudnn_256x128_ldg8_relu_f2f_exp_small_nhwc_tn_v1
        OptimizedConvNew""",
    "norm": """
        cpp_fused_add_embedding_index_copy_mean_mul_pow_rsqrt_10
        void flashinfer::norm::FusedAddRMSNormKernel<8u, __nv_bfloat16>(float)
        _ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdINS_27Rmsnorm2dFwdPipelineOnePassIfEEEEvDpT1_
        _gemma_rmsnorm_kernel
        _fused_rms_fp8_group_quant_kernel
        _grouped_gemma_rmsnorm_kernel
        _C::fused_add_gemma_rms_norm
        LayerNormPreAllGather
        GroupNorm""",
    "elementwise": """
        cpp_fused_grouped_mm_fallback_mul_silu_split_transpose_9
        triton_poi_fused_addmm_gelu_4
        void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>(int)
        void flashinfer::activation::act_and_mul_kernel<__nv_bfloat16>(int)
        void flashinfer::BatchQKApplyRotaryPosIdsCosSinCacheKernel<false>(float*)
        per_token_group_quant_8bit_kernel
        void deep_gemm::transpose_fp32<512u>(float const*)
        aten::hardsigmoid_
        void tensorrt_llm::kernels::fp8_blockscale_gemm::scale_1x128_kernel<int>(int)
        void marlin::gptq_marlin_repack_kernel<256, 4, false>(int)
        void marlin::permute_cols_kernel(int4 const*)
        void vllm::gptq::reconstruct_exllama_4bit_kernel(int)
        aiter::kn_entry_2c_sbhd_cached
        _tma_align_input_scale_kernel
        fused_softcap_kernel
        aten::bernoulli_
        Cast
        aten::upsample_bilinear2d
        aten::upsample_linear1d
        BinaryNgDeviceOperation
        TilizeWithValPadding""",
    "reduce": """
        cpp_fused__softmax_6
        void at::native::mbtopk::gatherTopK<float, unsigned int, 2>(float)
        void flashinfer::sampling::TopKTopPSamplingFromProbKernel<1024u>(float*)
        rejection_greedy_sample_kernel
        sample_recovered_tokens_kernel
        aten::argmax""",
    "communication": """
        ncclDevKernel_AllReduce_Sum_bf16_RING_LL
        rccl_main_kernel
        void hybrid_ep::dispatch_kernel<int>(int)
        void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)
        void deep_ep::internode_ll::dispatch<true, false, 7168>(void*)
        void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(Params)
        ReduceScatterMinimalAsyncDeviceOperation""",
    "other": """
        command_summary
        write_req_to_token_pool_triton
        _page_split_kernel
        _prefill_lengths_kernel
        _dflash_commit_block_kernel""",
}


@pytest.mark.parametrize("expected", NAMES)
def test_names(expected):
    names = [name.strip() for name in NAMES[expected].strip().splitlines()]
    assert {name: op_class(name) for name in names} == dict.fromkeys(names, expected)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("Cijk_Alik_Bljk_BBS_BH_UserArgs_MT256x192x64_MI16x16x1_SN_LDSB1", "Cijk MT256x192x64"),
        (
            "void at::native::(anonymous namespace)::CatArrayBatchedCopy<float, 4>(float*)",
            "CatArrayBatchedCopy",
        ),
        ("_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdINS_8PipelineEEEEvDpT1_", "Rmsnorm2dFwd"),
        ("_ZN5aiter24add_rmsnorm_quant_kernelIDF16bEEvPT0_", "add_rmsnorm_quant_kernel"),
        ("void cutlass::Kernel2<cutlass_80_simt_sgemm_64x64>(Params)", "cutlass_80_simt_sgemm_64x64"),
        ("MatmulDeviceOperation", "Matmul"),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


@pytest.mark.parametrize(
    ("rule", "message"), [(("gem", "x"), "not an op class"), (("gemm", "("), "not a regular")]
)
def test_a_bad_rule_is_refused(rule, message):
    with pytest.raises(KprofError, match=message):
        user_rules([rule])
