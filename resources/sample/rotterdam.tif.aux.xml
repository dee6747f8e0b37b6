<PAMDataset>
  <PAMRasterBand band="1">
    <Metadata>
      <MDI key="STATISTICS_MINIMUM">1</MDI>
      <MDI key="STATISTICS_MAXIMUM">1848</MDI>
      <MDI key="STATISTICS_MEAN">199.56475555556</MDI>
      <MDI key="STATISTICS_STDDEV">116.97292856823</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">100</MDI>
    </Metadata>
  </PAMRasterBand>
</PAMDataset>
