extern "C" __global__ void __launch_bounds__(128, 1) kernel(
    const ps::f16* __restrict__ q,
    const ps::f16* __restrict__ k,
    const ps::f16* __restrict__ v,
    ps::f16* __restrict__ out) {
  [[maybe_unused]] const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
  // grid m < 256 by 64 on 4 warps
  // whole d < 64, e < 64
  // v1 = q[m, d]
  // for n < 256 by 32 to m + 63:
  //   v0 = m - n >= 0
  //   v2 = k[n, d]
  //   v3 = dot(v1, v2) over d on float16 tensor cores
  //   v5 = mul(v3, 0.11)
  //   v7 = select(v0, v5, -inf)
  //   v8 = max(v7) over n
  //   v9 = running(v8)
  //   v11 = eq(v9, -inf)
  //   v13 = select(v11, 0, v9)
  //   v15 = sub(v7, v13)
  //   v16 = exp(v15)
  //   v14 = previous(v8)
  //   v17 = sub(v14, v13)
  //   v18 = exp(v17)
  //   v19 = sum(v16) over n, rescaled by v18
  //   v20 = v[n, e]
  //   v21 = dot(v16, v20) over n on float16 tensor cores, rescaled by v18
  // v22 = div(v21, v19)
  // out[m, e] = v22
  [[maybe_unused]] const int block = blockIdx.x;
  constexpr int q_tile = 24576;  // 8192 shared bytes
  constexpr int k_tile = 0;  // 12288 shared bytes
  constexpr int v_tile = 12288;  // 12288 shared bytes
  constexpr int v22_tile = 0;  // 8192 shared bytes
  int n_first = 0, n_end = ps::min<long long>(8, block * 2 + 2);
  PS_UNROLL(m, 4) {
    ps::copy<8>(ps::step<128>(q_tile + ps::swizzle<128>(warp * 512 + lane / 8 * 128 + lane % 8 * 16), m * 2048),
        q + (block * 4096 + warp * 256 + lane / 8 * 64 + lane % 8 * 8) + m * 1024);
  }
  ps::commit_copies();
  PS_UNROLL(stage, 2) {
    const int n_ahead = n_first + stage;
    if (n_ahead < n_end) {
      PS_UNROLL(n, 2) {
        ps::copy<8>(ps::step<128>(k_tile + stage * 4096 + ps::swizzle<128>(warp * 512 + lane / 8 * 128 + lane % 8 * 16), n * 2048),
            k + (n_ahead * 2048 + warp * 256 + lane / 8 * 64 + lane % 8 * 8) + n * 1024);
      }
      PS_UNROLL(n, 2) {
        ps::copy<8>(ps::step<128>(v_tile + stage * 4096 + ps::swizzle<128>(warp * 512 + lane / 8 * 128 + lane % 8 * 16), n * 2048),
            v + (n_ahead * 2048 + warp * 256 + lane / 8 * 64 + lane % 8 * 8) + n * 1024);
      }
    }
    ps::commit_copies();
  }
  int slot = 0;
  float v8[2];
  PS_UNROLL(m, 2) v8[m] = (-ps::inf());
  float v19[2];
  PS_UNROLL(m, 2) v19[m] = 0.0f;
  float v21[2][16];
  PS_UNROLL(m, 2) PS_UNROLL(e, 16) v21[m][e] = 0.0f;
  ps::wait_for_copies<2>();
  ps::Pack<ps::f16, 2> q_in[2][8];
  __syncthreads();
  PS_UNROLL(d, 4) {
    ps::read_matrices<false>(ps::step<128>(q_tile + ps::swizzle<128>(warp * 2048 + lane / 8 % 2 * 1024 + lane % 8 * 128 + lane / 16 * 16), d * 32),
        q_in[0][d * 2].word[0], q_in[1][d * 2].word[0], q_in[0][d * 2 + 1].word[0],
        q_in[1][d * 2 + 1].word[0]);
  }
  const int k_tile_at = ps::keep(ps::swizzle<128>(lane / 16 * 1024 + lane % 8 * 128 + lane / 8 % 2 * 16));
  const int v_tile_at = ps::keep(ps::swizzle<128>(lane / 8 % 2 * 1024 + lane / 2 % 4 * 256 + lane % 2 * 128 + lane / 16 * 16));
  const int k_tile_at_2 = ps::keep(ps::swizzle<128>(warp * 512 + lane / 8 * 128 + lane % 8 * 16));
  int n_trip = n_first;
  PS_UNROLL(at_edge, 2) {
    #pragma unroll 1
    for (; n_trip < n_end && (at_edge || (block * 64 - n_trip * 32 >= 31)); ++n_trip,
        slot = slot == 2 ? 0 : slot + 1) {
      ps::wait_for_copies<1>();
      const int free_slot = slot == 0 ? 2 : slot - 1;
      const int n_ahead_2 = n_trip + 2;
      __syncthreads();
      if (n_ahead_2 < n_end) {
        PS_UNROLL(n, 2) {
          ps::copy<8>(ps::step<128>(k_tile + free_slot * 4096 + k_tile_at_2, n * 2048),
              k + (n_ahead_2 * 2048 + warp * 256 + lane / 8 * 64 + lane % 8 * 8) + n * 1024);
        }
        PS_UNROLL(n, 2) {
          ps::copy<8>(ps::step<128>(v_tile + free_slot * 4096 + k_tile_at_2, n * 2048),
              v + (n_ahead_2 * 2048 + warp * 256 + lane / 8 * 64 + lane % 8 * 8) + n * 1024);
        }
      }
      ps::commit_copies();
      float v3[2][8];
      PS_UNROLL(m, 2) PS_UNROLL(n, 8) v3[m][n] = 0.0f;
      PS_UNROLL(d_step, 4) {
        ps::Pack<ps::f16, 2> k_in[2][4];
        PS_UNROLL(n, 2) {
          ps::read_matrices<false>(ps::step<128>(k_tile + slot * 4096 + k_tile_at, n * 2048 + d_step * 32),
              k_in[0][n * 2].word[0], k_in[1][n * 2].word[0], k_in[0][n * 2 + 1].word[0],
              k_in[1][n * 2 + 1].word[0]);
        }
        PS_UNROLL(n, 4) {
          ps::mma<ps::f16>(
              v3[0][n * 2], v3[0][n * 2 + 1], v3[1][n * 2], v3[1][n * 2 + 1],
              q_in[0][d_step * 2].word[0], q_in[1][d_step * 2].word[0], q_in[0][d_step * 2 + 1].word[0],
                  q_in[1][d_step * 2 + 1].word[0],
              k_in[0][n].word[0], k_in[1][n].word[0]);
        }
      }
      float v8_before[2];
      PS_UNROLL(m, 2) v8_before[m] = v8[m];
      float v7[2][8];
      PS_UNROLL(m, 2) PS_UNROLL(n, 8) v7[m][n] = v3[m][n];
      if (at_edge) {
        PS_UNROLL(m, 2) PS_UNROLL(n, 8) {
          const bool v0 = block * 64 + warp * 16 + lane / 4 - n_trip * 32 - lane % 4 * 2 >= n / 2 * 8 + n % 2 - m * 8;
          v7[m][n] = v0 ? v7[m][n] : (-ps::inf());
        }
      }
      PS_UNROLL(n, 8) PS_UNROLL(m, 2) v8[m] = ps::max(v8[m], v7[m][n]);
      PS_UNROLL(m, 2) {
        v8[m] = ps::max(v8[m], ps::exchange(v8[m], 1));
        v8[m] = ps::max(v8[m], ps::exchange(v8[m], 2));
      }
      float v13[2];
      PS_UNROLL(m, 2) {
        const bool v11 = v8[m] == (-ps::inf());
        v13[m] = v11 ? 0.0f : v8[m];
      }
      float v18[2];
      PS_UNROLL(m, 2) {
        const float v17 = v8_before[m] - v13[m];
        v18[m] = ps::fast::exp(v17, 0.11f);
      }
      PS_UNROLL(m, 2) v19[m] *= v18[m];
      float v16[2];
      PS_UNROLL(m, 2) {
        const float v16_2 = fabsf(v13[m]);
        const bool v16_3 = v16_2 < 4.2287565e+08f;
        v16[m] = v16_3 ? 0.15869646f : 1.0f;
      }
      float v16_4[2];
      PS_UNROLL(m, 2) {
        const float v16_5 = -v13[m];
        v16_4[m] = __fmul_rn(v16_5, v16[m]);
      }
      float v16_6[2][8];
      PS_UNROLL(m, 2) PS_UNROLL(n, 8) {
        const float v16_7 = v7[m][n] * v16[m];
        const float v16_8 = v16_7 + v16_4[m];
        v16_6[m][n] = ps::fast::exp2(v16_8);
      }
      PS_UNROLL(n, 8) PS_UNROLL(m, 2) v19[m] = v19[m] + v16_6[m][n];
      PS_UNROLL(m, 2) PS_UNROLL(e, 16) v21[m][e] *= v18[m];
      ps::Pack<ps::f16, 2> v16_6_packed[2][4];
      PS_UNROLL(m, 2) PS_UNROLL(n, 4) {
        float run[2];
        PS_UNROLL(j, 2) run[j] = v16_6[m][n * 2 + j];
        v16_6_packed[m][n] = ps::pack<ps::f16>(run);
      }
      PS_UNROLL(n_step, 2) {
        ps::Pack<ps::f16, 2> v_in[8][2];
        PS_UNROLL(e, 4) {
          ps::read_matrices<true>(ps::step<128>(v_tile + slot * 4096 + v_tile_at, n_step * 2048 + e * 32),
              v_in[e * 2][0].word[0], v_in[e * 2][1].word[0], v_in[e * 2 + 1][0].word[0],
              v_in[e * 2 + 1][1].word[0]);
        }
        PS_UNROLL(e, 8) {
          ps::mma<ps::f16>(
              v21[0][e * 2], v21[0][e * 2 + 1], v21[1][e * 2], v21[1][e * 2 + 1],
              v16_6_packed[0][n_step * 2].word[0], v16_6_packed[1][n_step * 2].word[0],
                  v16_6_packed[0][n_step * 2 + 1].word[0], v16_6_packed[1][n_step * 2 + 1].word[0],
              v_in[e][0].word[0], v_in[e][1].word[0]);
        }
      }
    }
  }
  PS_UNROLL(m, 2) {
    v19[m] = v19[m] + ps::exchange(v19[m], 1);
    v19[m] = v19[m] + ps::exchange(v19[m], 2);
  }
  float v22[2];
  PS_UNROLL(m, 2) {
    const float v22_2 = fabsf(v19[m]);
    const bool v22_3 = v22_2 < 5.421011e-20f;
    const float v22_4 = v22_3 ? 4.2949673e+09f : 1.0f;
    const bool v22_5 = 1.8446744e+19f < v22_2;
    v22[m] = v22_5 ? 2.3283064e-10f : v22_4;
  }
  float v22_6[2];
  PS_UNROLL(m, 2) {
    const float v22_7 = v19[m] * v22[m];
    v22_6[m] = ps::fast::reciprocal(v22_7);
  }
  ps::Pack<ps::f16, 2> v22_packed[2][8];
  PS_UNROLL(m, 2) PS_UNROLL(e, 8) {
    float run[2];
    PS_UNROLL(j, 2) {
      const float v22_8 = v21[m][e * 2 + j] * v22[m];
      const float v22_9 = v22_8 * v22_6[m];
      run[j] = v22_9;
    }
    v22_packed[m][e] = ps::pack<ps::f16>(run);
  }
  __syncthreads();
  PS_UNROLL(m, 2) PS_UNROLL(e, 8) {
    ps::write(ps::step<128>(v22_tile + ps::swizzle<128>(warp * 2048 + lane / 4 * 128 + lane % 4 * 4), m * 1024 + e * 16),
        v22_packed[m][e]);
  }
  ps::Pack<ps::f16, 8> v22_out[4];
  __syncthreads();
  PS_UNROLL(m, 4) {
    v22_out[m] = ps::read<ps::f16, 8>(ps::step<128>(v22_tile + ps::swizzle<128>(warp * 512 + lane / 8 * 128 + lane % 8 * 16),
        m * 2048));
  }
  PS_UNROLL(m, 4) {
    ps::store(v22_out[m], out + (block * 4096 + warp * 256 + lane / 8 * 64 + lane % 8 * 8) + m * 1024);
  }
}
